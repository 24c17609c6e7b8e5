"""The search for faster kernels, and the records that it leaves.

`search` shares the time among the kernels. `cost_model` picks among the rules' candidates, and MetaSchedule
searches the kernels that have no rule, and some whose rules are exhausted. In `validation`, each kernel's two
best must match its default, as must an imported record. The model with the winners then takes turns with
the present build, and `ab_test` keeps the kernels that are surely faster there.
"""
