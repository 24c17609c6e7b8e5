"""Help that groups a command's many flags, with those that most people need first."""

from typing import Any

from typer.core import TyperCommand

_PANELS = {
    "Options": "devices batch shape precision runtimes help",
    "Model and inputs": "name inputs pretrained labels sweep calibration dataset",
    "Comparing": "against threshold threads schedule tuning-log",
    "Under load": "rate streams max-latency",
    "Language models": "prompt-tokens new-tokens",
    "Measuring and checking": "max-time run-timeout sustain cold-cache require-idle tolerance no-check",
}
_REST = "The job"


class InPanels(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        panel_of = {f"--{flag}": title for title, flags in _PANELS.items() for flag in flags.split()}
        rows: dict[str, list[object]] = {title: [] for title in ("Arguments", *_PANELS, _REST)}
        for each in self.get_params(ctx):
            title = next((panel_of[flag] for flag in each.opts if flag in panel_of), _REST)
            rows["Arguments" if each.param_type_name == "argument" else title].append(
                each.get_help_record(ctx)
            )
        for title, records in rows.items():
            with formatter.section(title):
                formatter.write_dl(records)
