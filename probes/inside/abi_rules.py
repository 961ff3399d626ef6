"""Which absent symbols and libraries keep an extension from loading.

The `abi` probe and `check` both judge by these. The host runs this file by its path, so it imports only `re`.
"""

import re

# What torch defines. An extension may get any other symbol from a library that its package loads by hand.
TORCH_SYMBOL = re.compile(
    r"_Z[A-Z]*(?:3c10|4c10d|2at|5torch|6caffe2|8pybind11\w*2at6Tensor)|(aoti_)?torch_|THP"
)
# The group is the part of torch, such as the kind of accelerator that it is for.
TORCH_LIBRARY = re.compile(r"lib(?:torch|c10)(?:_(cpu|python|cuda|npu|hip|xpu))?\.so")
# Without these an extension cannot load. Any other, such as a driver's or FFmpeg's, comes with the machine.
ESSENTIAL_LIBRARY = re.compile(rf"{TORCH_LIBRARY.pattern}|libcudart\.so")
