"""The fixed forms in which tools and logs print a version, and how near each is to what really ran."""

from enum import IntEnum


class Source(IntEnum):
    """Where sources disagree, the higher one wins."""

    RETRY = 0
    FOLDER = 1
    COMMAND = 2
    IMAGE = 3
    PROSE = 4
    LISTING = 5
    TOOL = 6
    RUN = 7
    DOCTOR = 8

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    Source.RETRY: "another attempt",
    Source.FOLDER: "a file's or folder's name",
    Source.COMMAND: "an install command",
    Source.IMAGE: "an image tag",
    Source.PROSE: "the text",
    Source.LISTING: "a package list",
    Source.TOOL: "a tool's output",
    Source.RUN: "the run's own log",
    Source.DOCTOR: "a version string",
}


# Loose, and cut back to a version after a match: the full pattern is slow to compile so many times.
VALUE = r"(?P<value>\d[\w.+-]{2,100})"
_PYTHON = r"(?P<value>3\.\d{1,2}(?:\.\d{1,2})?)"
_PYTHON_TAG = r"(?P<value>3\d\d?)"

# Key, source, lower-case text without which the pattern is not tried, and the pattern, in any case.
FORMATS = (
    ("nccl", Source.RUN, "using nccl==", rf"vLLM is using nccl=={VALUE}"),
    ("nccl", Source.RUN, "nccl version ", rf"(?:, |INFO |\] )NCCL version {VALUE}"),
    ("nccl", Source.RUN, "+cuda", rf"NCCL version {VALUE}(?=\+cuda)"),
    ("nccl", Source.FOLDER, "libnccl.so.2.", rf"libnccl\.so\.{VALUE}"),
    ("nccl", Source.PROSE, "(2, ", r"nccl\b[^\n\d]{0,40}\n?\((?P<value>2, \d{1,2}, \d{1,2})\)"),
    ("nccl", Source.PROSE, "nccl", r"nccl[ _]version(?:_code)?[ :=]{1,3}(?P<value>2\d{4})\b"),
    ("vllm", Source.RUN, "engine (v", rf"LLM engine \(v{VALUE}"),
    ("vllm", Source.RUN, "server version", rf"vLLM (?:API )?server version:? {VALUE}"),
    ("vllm", Source.RUN, "you have version", rf"TRL currently .{{0,150}}?You have version {VALUE}"),
    ("vllm", Source.RUN, "█", rf"[█▀▄] {{1,8}}version {VALUE}"),
    ("python", Source.RUN, "/python", rf"/python-?{_PYTHON}/(?=lib|site-p|dist-p|[\w/]{{1,60}}\.py)"),
    ("python", Source.RUN, "python3", rf"[/\\]python{_PYTHON_TAG}[/\\]lib"),
    ("python", Source.RUN, "/lib", rf"/(?:cpython-|python/|versions/){_PYTHON}[-/][\w/-]{{0,40}}lib"),
    ("python", Source.RUN, ".egg", rf"-py{_PYTHON}(?:-[\w-]{{1,30}})?\.egg"),
    ("python", Source.LISTING, ".cpython-", rf"\.cpython-{_PYTHON_TAG}-"),
    ("python", Source.COMMAND, "-cp3", rf"-cp{_PYTHON_TAG}-cp3"),
    ("python", Source.TOOL, "python info", rf"-Python Info-{{1,20}}\s{{1,8}}Version {{0,20}}: {_PYTHON}"),
    ("verl", Source.TOOL, "verl info", rf"-verl Info-{{1,20}}\s{{1,8}}Version {{0,20}}: {VALUE}"),
    ("deepspeed", Source.RUN, "deepspeed info", rf"DeepSpeed info: version={VALUE}"),
    ("deepspeed", Source.TOOL, "deepspeed info", rf"deepspeed info \.{{3,40}} {VALUE}"),
    (
        "torch",
        Source.PROSE,
        "but detected",
        r"requires a torch version [<>=\d. and]{1,30}but detected (?P<value>\d\.\d+)",
    ),
    # What verl's diagnose script calls the runtime is torch.version.cuda.
    ("cuda", Source.RUN, "cuda compiler", rf"CUDA Runtime {{0,8}}: {VALUE}\s{{1,8}}CUDA compiler"),
    ("cuda", Source.RUN, "used to build", rf"CUDA used to build PyTorch {{0,40}}: {VALUE}"),
    ("cuda", Source.RUN, "version.cuda", rf"torch\.version\.cuda[\s:=)'\"]{{1,8}}{VALUE}"),
    ("cuda", Source.PROSE, "compilation tools", rf"Cuda compilation tools, release {VALUE}"),
    ("driver", Source.TOOL, "nvidia-smi", rf"NVIDIA-SMI {VALUE}"),
    ("driver", Source.TOOL, "kernel module", rf"Kernel Module(?: for \w{{1,10}})? {{1,8}}{VALUE}"),
    ("driver", Source.TOOL, "npu-smi", rf"npu-smi (?:\S{{1,30}}\s{{1,80}}Version: {{1,8}})?{VALUE}"),
    ("driver", Source.LISTING, "-npu-driver", rf"Ascend-hdk-\w{{1,12}}-npu-driver[ _-]{{1,40}}{VALUE}"),
    ("driver", Source.TOOL, "ascendhal_version", rf"Version={VALUE}\s{{1,8}}ascendhal_version"),
    ("driver", Source.TOOL, "driver/version.info", rf"driver/version\.info[^=]{{1,20}}Version={VALUE}"),
    (
        "driver",
        Source.PROSE,
        "driver",
        r"driver(?: version)?[ :-]{0,3}r?(?P<value>[4-6]\d[05])(?![\w%]|\.\d)",
    ),
    ("driver", Source.PROSE, "驱动", r"驱动(?:版本)?[ :是为]{0,3}r?(?P<value>[4-6]\d[05])(?![\d%]|\.\d)"),
    ("driver", Source.FOLDER, "cuda", r"(?<![\w.-])(?P<value>[4-6]\d[05]\.\d{2,3}\.\d\d)(?![\w-]|\.\d)"),
    ("cann", Source.TOOL, "package_name=", rf"package_name=Ascend-cann-\w{{1,20}}\s{{1,8}}version={VALUE}"),
    ("cann", Source.TOOL, "_install.info", rf"toolkit_install\.info[^=]{{1,20}}\bversion={VALUE}"),
    ("cann", Source.TOOL, "innerversion=", rf"\bversion={VALUE}\s{{1,8}}innerversion="),
    ("cann", Source.TOOL, "_running_version=", rf"_running_version=\[[\w.]{{1,30}}:{VALUE}"),
    ("cann", Source.LISTING, "_installed_version=", rf"_installed_version=\[[\w.]{{1,30}}:{VALUE}"),
    ("cann", Source.PROSE, "cann", rf"cann\W{{1,4}}\d(?:\.\d{{1,3}}){{4}}:{VALUE}"),
    ("cann", Source.TOOL, "version_dir=", rf"\bversion_dir={VALUE}"),
)
