"""Says what a file that is not a model seems to be, and what to do about it."""

import re

_EXPORT = "export the model to ONNX"
_DOWNLOAD = "download the model file itself"

# pattern at the start of the file, what it seems to be, the fix
_SIGNS = (
    (rb"(\xef\xbb\xbf)?version https://git-lfs", "a Git LFS pointer", "fetch the file with: git lfs pull"),
    (rb"(\.\./)*(\.git)?/annex/objects/", "a git-annex pointer", "fetch the file with: git annex get"),
    (rb"PK\x03\x04.{26}[^\0]*\.npy", "a NumPy archive", "pass input values with --inputs"),
    (rb"\x93NUMPY", "a NumPy array", "pass input values with --inputs"),
    (rb"PK\x03\x04", "a zip archive", f"unpack it, or {_EXPORT}"),
    (
        rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar",
        "a compressed or tar archive",
        "unpack it first",
    ),
    (rb'....\0\0\0\0\{"', "safetensors weights, which hold no graph", _EXPORT),
    (rb"GGUF", "a GGUF file", _EXPORT),
    (rb"....ORTM", "an ONNX Runtime .ort file", "give the .onnx file that it was made from"),
    (rb"\x7fELF|\xcf\xfa\xed\xfe", "a compiled program or library", "give the .onnx file"),
    (rb"\x89PNG|\xff\xd8\xff", "an image", "pass it with --inputs"),
    (rb"(\xef\xbb\xbf)?\s*<(!|[hH][tT][mM][lL]|\?xml)", "a web page or XML", _DOWNLOAD),
    (
        rb'.*"format":\s*"orch-export"',
        "an export, which holds runs and no model",
        "give the model, or compare with those runs: orch gate latest --baseline FILE",
    ),
    (rb"(\xef\xbb\xbf)?\s*[{\[]", "JSON", _EXPORT),
    (rb"(saved_model_schema_version:|node \{)", "a TensorFlow graph as text", "save it as a binary .pb"),
    (
        rb"(\xef\xbb\xbf)?([^\0]*\n)?(import|from) (torch|timm)",
        "Python code",
        "name the function that makes the model, as in file.py:function",
    ),
    (rb"[^\0-\x08\x0e-\x1f]*\Z", "text", "give the model's own file"),
)


def explain(head: bytes) -> str:
    """What a file seems to be, as the end of a sentence that begins with the file's name."""
    if not head:
        return "is empty; download or export the model again"
    for pattern, what, fix in _SIGNS:
        if re.match(pattern, head, re.DOTALL):
            return f"is not an ONNX model or another that orch reads: it seems to be {what}; {fix}"
    return f"is not an ONNX model or another that orch reads; {_EXPORT}, or download it again"
