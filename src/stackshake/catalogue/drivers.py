"""Which NVIDIA driver runs which CUDA, from the CUDA Toolkit's release notes."""

from stackshake.util.versions import numbers

# The driver branch that came with each CUDA release, which is what nvidia-smi shows for it.
# There was no toolkit 12.7.
CUDA_OF_DRIVER = {
    450: "11.0", 455: "11.1", 460: "11.2", 465: "11.3", 470: "11.4", 495: "11.5", 510: "11.6", 515: "11.7",
    520: "11.8", 525: "12.0", 530: "12.1", 535: "12.2", 545: "12.3", 550: "12.4", 555: "12.5", 560: "12.6",
    565: "12.7", 570: "12.8", 575: "12.9", 580: "13.0", 590: "13.1", 595: "13.2", 610: "13.3",
    615: "13.4", 620: "13.5",
}  # fmt: skip


def oldest_driver(cuda: str) -> int | None:
    """The first driver branch that runs wheels built for this CUDA. It runs every release of that major."""
    major = numbers(cuda)[:1]
    return next((branch for branch, first in CUDA_OF_DRIVER.items() if numbers(first)[:1] == major), None)


def cuda_of_driver(driver: str) -> str | None:
    """The CUDA release that came with a driver, or with the last known branch before it."""
    releases = [release for branch, release in CUDA_OF_DRIVER.items() if (branch,) <= numbers(driver)]
    return releases[-1] if releases else None
