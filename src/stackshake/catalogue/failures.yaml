# The catalogue of failures; docs/failures.md explains how to add one.
#
# signatures   Text on one line, in any letter case; * stands for any few words. As a mapping:
#                text    the same
#                unless  words on that line that make it harmless, or another failure
#                needs   words of which one must be somewhere in the log
#                weak    the line fits other failures too, so any firmer finding comes first
#                fix     the fix for this line, in place of the failure's
#                reports_only  not looked for in a probe's log: a probe names such an error by what it was doing
# unless, reports_only   As above, for every signature of the failure.
# follows      Failures that lead to this one. Where both are seen, the other comes first.
# check        The one check that separates the causes that fit.
# setting      The cause is in the user's machine or launch, and no rebuild will show it.
# The other keys are the traits that the class Failure in signatures.py describes.
# A failure without signatures is named from what a probe observed or a script shows, never from a log's wording.
failures:
  - id: duplicate-device
    no_switch_helps: true
    setting: true
    cause: Two ranks of one communicator are on the same device, which NCCL and HCCL refuse.
    fix: >-
      Give each rank a device of its own. Start the server and the trainer with CUDA_VISIBLE_DEVICES (on Ascend,
      ASCEND_RT_VISIBLE_DEVICES) values that share no device; a side that is given none takes device 0. With one device, use
      the trainer's colocate mode.
    check: >-
      Print torch.cuda.get_device_properties(torch.cuda.current_device()).uuid on each rank. Equal values mean one
      device; inside one job, that is a missing torch.cuda.set_device(local_rank).
    source: NVIDIA/nccl src/init.cc; https://github.com/huggingface/trl/issues/3706
    signatures:
      - Duplicate GPU detected
      - Multiple ranks detected using the same GPU
      - Multiple Ranks are using the same GPU
      - Attempting to use the same CUDA device
      - same physical device id
      - because the device is used. ret is -8020
      - text: "NCCL error: invalid usage"
        needs: [init_communicator, vllm-serve, swift rollout, init_weight]
        weak: true
        reports_only: true

  - id: nccl-version-mismatch
    between_sides: true
    no_switch_helps: true
    accelerator: cuda
    cause: >-
      The ranks load different NCCL versions, and NCCL talks only to its own version. The set-up usually hangs, often
      with no message, and rank 0 may crash.
    fix: >-
      Install one nvidia-nccl version on every side, and see that no system copy of another version loads. VLLM_NCCL_SO_PATH can align the library
      that weight sync uses without touching torch's.
    check: >-
      Run with NCCL_DEBUG=VERSION and compare the "NCCL version" line of every side. torch.cuda.nccl.version() is a
      build-time constant and misses a swapped library.
    source: NVIDIA/nccl src/init.cc and src/bootstrap.cc; https://github.com/NVIDIA/nccl/issues/1267
    signatures:
      - Mismatched NCCL version
      - "Message truncated*received*bytes instead of"
      - NCCL version mismatch with remote peer
      # A root that misreads a peer's message. A wrong world size, a repeated rank or a stray client prints them too.
      - {text: is neither AF_INET(2) nor AF_INET6, weak: true}
      - {text: "Bootstrap Root : mismatch in", weak: true}
      - {text: "Bootstrap Root : rank*has already checked in", weak: true}
      - {text: "Bootstrap Root : localId*is out of range", weak: true}
      - {text: "NCCL WARN Failed to malloc", weak: true}

  - id: cumem-mismatch
    between_sides: true
    accelerator: cuda
    cause: >-
      The sides share GPU buffers in different ways, because NCCL_CUMEM_ENABLE differs between them. vLLM before
      0.10.2 sets it to 0 when imported, and the trainer does not. It matters only between sides on one host.
    fix: Export NCCL_CUMEM_ENABLE=0 for the trainer and for the server, before either starts.
    check: >-
      Print NCCL_CUMEM_ENABLE on each rank after its imports. If the values are equal, this is p2p-failure, and
      NCCL_P2P_DISABLE=1 makes it pass.
    source: vllm-project/vllm vllm/env_override.py; https://github.com/vllm-project/vllm/issues/5477; https://github.com/NovaSky-AI/SkyRL/pull/143
    signatures:
      - text: "p2p.cc*Cuda failure*invalid argument"
        needs: &weight_sync [update_weight, update_named_param, init_communicator, weight sync, weight_sync,
                             broadcast_to_vllm, openrlhf, NCCL_CUMEM_ENABLE]
      - {text: "Cuda failure*invalid argument", needs: *weight_sync, weak: true}

  - id: p2p-failure
    accelerator: cuda
    setting: true
    follows: [cumem-mismatch, duplicate-device, out-of-memory]
    cause: NCCL chose a direct path between two GPUs that the machine or container does not allow.
    fix: >-
      Set NCCL_P2P_DISABLE=1 on every rank, or NCCL_CUMEM_HOST_ENABLE=0 where the warning names shm.cc. To keep the
      speed, turn off PCIe ACS and the IOMMU, and let each container see the GPUs of its peers.
    check: Run once with NCCL_P2P_DISABLE=1 and once with NCCL_CUMEM_HOST_ENABLE=0; the one that passes names the path.
    source: NVIDIA/nccl src/transport/p2p.cc; https://github.com/NVIDIA/nccl/issues/1838
    signatures:
      - peer access is not supported between these two devices
      - text: "shm.cc*peer access is not supported"
        fix: Set NCCL_CUMEM_HOST_ENABLE=0 on every rank. NCCL is already using shared memory, so NCCL_P2P_DISABLE=1 changes nothing.
      - peer mapping resources exhausted
      - "p2p.cc*NCCL WARN Cuda failure"
      - "NCCL WARN*failed to peer with device"
      - "NCCL WARN*failed to open CUDA IPC handle"
      - "NCCL WARN*P2P is disabled between*connected GPUs"
      - "nvmlDeviceGetHandleByPciBusId() failed: Not Found"
      - doesn't support faster communication broadband via P2P
    unless: [out of memory]

  - id: nvls-failure
    accelerator: cuda
    setting: true
    follows: [out-of-memory]
    cause: NCCL could not set up multicast or multi-node NVLink, which depend on Fabric Manager, the NVSwitches and IMEX.
    fix: >-
      Set NCCL_NVLS_ENABLE=0 on every rank, or NCCL_MNNVL_ENABLE=0 where the warning names MNNVL. To keep the speed,
      repair Fabric Manager, or give the container the IMEX channels.
    check: Run once with NCCL_NVLS_ENABLE=0. If that passes, look at the Fabric section of nvidia-smi -q on the host.
    source: NVIDIA/nccl src/transport/nvls.cc and src/mnnvl.cc
    unless: [out of memory]
    signatures:
      - "nvls.cc*NCCL WARN Cuda failure"
      - Failed to bind NVLink SHARP
      - "MNNVL*is available but not working on this system"
      - text: system not yet initialized
        fix: &fabric_manager >-
          CUDA does not start on an NVSwitch machine until Fabric Manager runs. On the host, install the Fabric Manager
          that has exactly the driver's version, and start nvidia-fabricmanager. No variable of NCCL's helps.
      - {text: cudaErrorSystemNotReady, fix: *fabric_manager}
      - {text: CUDA_ERROR_SYSTEM_NOT_READY, fix: *fabric_manager}

  - id: cuda-ipc
    accelerator: cuda
    setting: true
    cause: >-
      A process could not open a tensor that another shares with it through CUDA IPC. With expandable_segments, torch
      needs the pidfd system calls for that, which old kernels lack and containers forbid.
    fix: >-
      Take expandable_segments:True out of PYTORCH_CUDA_ALLOC_CONF in the sending process, or give the container the
      capability SYS_PTRACE. On a host that forbids ptrace, set kernel.yama.ptrace_scope=0.
    check: Run once with PYTORCH_CUDA_ALLOC_CONF unset on both sides.
    source: pytorch/pytorch c10/cuda/CUDACachingAllocator.cpp; https://github.com/pytorch/pytorch/issues/165685; https://github.com/NVIDIA/Megatron-LM/pull/4224
    signatures:
      - "pidfd_getfd: Operation not permitted"
      - "does not support the pidfd_*syscall needed to use IPC"
      - text: "pidfd_getfd: Bad file descriptor"
        fix: >-
          The sender freed the tensor before it was read. Keep it alive until then, send a copy on the CPU, or take
          expandable_segments:True out of PYTORCH_CUDA_ALLOC_CONF in the sending process.
      - "expandable_segments:True cannot be shared between processes"
      - text: "CUDA error: invalid*"
        needs: [_new_shared_cuda, _share_cuda_]
        weak: true
        fix: >-
          Run both processes on one host, with the same GPU visible to both and one IPC and PID namespace, and keep the
          sender's tensor alive until it is read. Memory from another allocator, such as torch_memory_saver's, may not be
          shareable at all.

  - id: ib-failure
    accelerator: cuda
    setting: true
    follows: [nccl-version-mismatch, out-of-memory]
    cause: NCCL chose InfiniBand or RoCE, and a call to the adapter or a transfer over it failed.
    fix: >-
      Set NCCL_IB_DISABLE=1 on every rank to use sockets. To keep the speed, name working ports in NCCL_IB_HCA, and give
      a container unlimited locked memory and, for RoCE, the host's network.
    check: Run ib_write_bw between the two hosts. If that fails too, the fault is in the fabric; if not, in the job's settings.
    source: NVIDIA/nccl src/transport/net_ib/ and src/misc/ibvwrap.cc
    signatures:
      - "NET/IB*Got completion*with error"
      - "NET/IB*Got completion from peer"
      - {text: "Call to ibv_*failed", unless: [NCCL INFO]}

  - id: shm-too-small
    setting: true
    cause: /dev/shm has no room for the buffers that ranks share. Docker gives a container 64 MB unless told otherwise.
    fix: Start the container with --shm-size=8g or --ipc=host; in Kubernetes, mount a Memory emptyDir at /dev/shm.
    check: Run df -h /dev/shm in the container. If it has gigabytes free, the ranks do not share one /dev/shm; set NCCL_SHM_DISABLE=1.
    source: NVIDIA/nccl src/misc/shmutils.cc; https://github.com/MiniMax-AI/MiniMax-01/issues/42
    signatures:
      - Error while creating shared memory segment
      - Error while attaching to shared memory segment
      - failed to extend /dev/shm
      - Could not map /dev/shm
      - "posix_fallocate failed*No space left"
      - "/dev/shm*No space left on device"
      - "unable to write to file </torch_"
      - unable to allocate shared memory
      - insufficient shared memory (shm)
      - Insufficient space in /dev/shm
      - workers are out of shared memory
      - {text: Bus error, needs: [nccl, /dev/shm], weak: true}

  - id: network-interface
    cpu_probes: [gloo]
    before_communicator: true
    setting: true
    follows: [nccl-version-mismatch, out-of-memory]
    cause: A rank has no usable network interface, or offers an address that its peers cannot reach.
    fix: >-
      Set NCCL_SOCKET_IFNAME (or HCCL_SOCKET_IFNAME) and GLOO_SOCKET_IFNAME on each host to an interface that it has
      and its peers reach; lo will do on one host.
    check: Run ip -brief address on each host, and compare it with the *_SOCKET_IFNAME variables and the address in the error.
    source: NVIDIA/nccl src/misc/socket.cc; https://github.com/EvolvingLMMs-Lab/open-r1-multimodal/issues/7
    signatures:
      - no socket interface found
      - "NET/Socket*no interface found"
      - No usable listening interface found
      - Unable to find address for
      - Unable to find interface for
      - "NCCL WARN*network*not found"
      - "socketStartConnect*Connect to*failed"
      - "socketStartConnect*exceeded"
      - "socketPollConnect*No route to host"
      - "socketPollConnect*Connection timed out"
      - "socketPollConnect*Network is unreachable"
      - "NCCL WARN*Connect to*failed"
      - "HCCL_SOCKET_IFNAME*is invalid"
      - "HCCL_IF_IP*is invalid"
      - {text: Cannot assign requested address, unless: [client socket, "[W"], needs: [gloo, nccl, zmq]}
      - {text: "socketPollConnect*Connection refused", weak: true}

  - id: port-in-use
    cpu_probes: [store]
    before_communicator: true
    setting: true
    cause: Another process, often one left by an earlier run, listens on the port that this job needs.
    fix: >-
      End the process that holds the port, or choose another: --master_port, VLLM_PORT, the trainer's group port
      (51216 in TRL and ms-swift) or HCCL_IF_BASE_PORT. If the port differs each time, vLLM engines that start together
      on one host picked the same free one; start them one after another.
    check: Run ss -ltnp and look for the port. If the holder belongs to this job, two of its ranks both take themselves for rank 0.
    source: pytorch/pytorch torch/csrc/distributed/c10d/socket.cpp; https://github.com/vllm-project/vllm/issues/39015; https://github.com/alibaba/ROLL/pull/421
    unless: [trying port, retrying]
    signatures:
      - Address already in use
      - EADDRINUSE
      - The server socket has failed to listen on any local network address
      - EJ0003
      - EI0019
      - text: EI0020
        fix: &hccl_ports >-
          Two processes on one NPU or host want the same HCCL port (16666 on an NPU). If they are meant to share it,
          set HCCL_NPU_SOCKET_PORT_RANGE=auto and HCCL_HOST_SOCKET_PORT_RANGE=auto for both; if not, end the earlier one.
      - {text: "listen on ip*specific port*fail", fix: *hccl_ports}
      - {text: "port*16666*been bound", fix: *hccl_ports}
      - {text: "port*16666*bound already", fix: *hccl_ports}
      - nic listen start failed
      - Failed to bind the IP port
      - "port*have been bound already"
      - "port*have already been bound"
      - 地址已在使用
      - 地址已经被使用

  - id: stale-weight-group
    setting: true
    no_switch_helps: true
    reports_only: true
    cause: The server still holds the weight group of an earlier trainer, which ended without closing it.
    fix: Restart the server whenever the trainer has crashed or been killed, and only then start the trainer again.
    check: If the first trainer after a restart of the server fails too, two of its ranks open the group; only one may.
    source: https://github.com/huggingface/trl/issues/3408; https://github.com/vllm-project/vllm/pull/40646
    signatures:
      - Weight update group already initialized
      # A trainer that opens two groups under one name prints this too.
      - {text: group name has already been created, needs: [init_weights_update_group, custom process group], weak: true}

  - id: driver-too-old
    depends_on: driver
    no_switch_helps: true
    accelerator: cuda
    cause: The NVIDIA driver is older than this build's CUDA needs (525 for CUDA 12, 580 for CUDA 13).
    fix: Upgrade the driver, or install torch and vLLM builds for the major version of CUDA that nvidia-smi shows.
    check: >-
      Compare the major version of torch.version.cuda with that of "CUDA Version" in nvidia-smi ("CUDA UMD Version" from
      driver 610 on). A driver runs the compiled kernels of its whole major version.
    source: NVIDIA's CUDA Compatibility guide; https://github.com/modelscope/FunASR/issues/2973
    signatures:
      - NVIDIA driver on your system is too old
      - driver version is insufficient for CUDA runtime
      - cudaErrorInsufficientDriver
      - "undefined symbol: cuTensorMap"
      - PTX was compiled with an unsupported toolchain
      - forward compatibility was attempted on non supported HW
      - API call is not supported in the installed CUDA driver
      - "unsatisfied condition: cuda>="
      - text: "cannot be captured in a graph*driver < R465"
        weak: true
        fix: Start vLLM with --enforce-eager. CUDA graphs need driver 465 or later, and an NCCL built for CUDA 11.3 or later.

  - id: cuda-compat-shadow
    depends_on: driver
    no_switch_helps: true
    accelerator: cuda
    cause: >-
      The libcuda that loads does not belong to the kernel's driver. Usually an image's copy under
      /usr/local/cuda/compat, which is meant for older drivers, comes before the host's.
    fix: >-
      Load the host's libcuda first: take the compat folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d and run ldconfig,
      or put the host's driver folder at the front of LD_LIBRARY_PATH. In vLLM's images, leave
      VLLM_ENABLE_CUDA_COMPATIBILITY at 0. A newer driver does not help.
    check: >-
      Run ldconfig -p | grep libcuda.so.1 in the container. If no compat folder comes first, the host's driver was
      upgraded without a reboot.
    source: https://github.com/vllm-project/vllm/pull/33992; https://github.com/gpustack/gpustack/issues/4678
    signatures:
      - unsupported display driver / cuda driver combination

  - id: unsupported-gpu-arch
    depends_on: model of GPU
    no_switch_helps: true
    accelerator: cuda
    cause: This build holds no kernels for the GPU's architecture.
    fix: Install builds that cover the GPU. Blackwell (sm_100, sm_120) needs torch 2.7 or later, built for CUDA 12.8 or later.
    check: >-
      Compare torch.cuda.get_device_capability() with torch.cuda.get_arch_list(). If the GPU is listed, the build
      that lacks it is an extension such as vLLM or flash-attn.
    source: https://github.com/vllm-project/vllm/issues/16901
    signatures:
      - no kernel image is available
      - cudaErrorNoKernelImageForDevice
      - is not compatible with the current PyTorch installation
      - PyTorch no longer supports this GPU because it is too old
      - Unsupported gpu architecture
      - {text: device kernel image is invalid, weak: true}
      - {text: "Cuda failure*invalid device function", weak: true}
      - {text: "CUDA error: invalid device function", weak: true}

  - id: abi-mismatch
    cpu_probes: [imports, abi]
    no_switch_helps: true
    cause: A compiled library was built against another version of torch, NCCL, CUDA or CANN than the one it finds.
    fix: >-
      Install the versions that the library's wheel pins, together, in a clean environment, and keep other copies
      out of LD_LIBRARY_PATH and LD_PRELOAD.
    check: >-
      The symbol names the library that does not fit: nccl* is NCCL; c10, at and torch are torch; atb and acl are
      CANN. Run ldd -r on the file in the error to see which copy it loads.
    source: https://github.com/vllm-project/vllm-ascend/issues/750; https://github.com/vllm-project/vllm-ascend/issues/1144; https://github.com/ChenmienTan/RL2/issues/8
    unless: [Failed to load image Python extension, NCCL INFO, NET/Plugin, cuTensorMap]
    signatures:
      - {text: undefined symbol, unless: [WARNING]}
      - text: "flash_attn*undefined symbol"
        unless: [WARNING]
        reports_only: true
        fix: >-
          Install a flash-attn wheel that was built for this torch and its C++ ABI, which may be an earlier release of
          flash-attn, or build it from source against this torch.
      - text: "undefined symbol: _ZN*AsdOps"
        unless: [WARNING]
        reports_only: true
        fix: Source NNAL's set_env.sh again now that torch is installed, as it chooses the libraries for torch's C++ ABI.
      - {text: undefined symbol, weak: true}
      - "symbol*not defined in file*with link time reference"
      - "version `GLIBCXX_*not found"
      - "version `CXXABI_*not found"
      - "version `GLIBC_*not found"
      - "version `libcudart*not found"
      - operator torchvision::nms does not exist
      - were compiled with different CUDA
      - Failed to find function Hccl
      - Failed to find function acl
      - "aclnn*not in libopapi.so"

  - id: library-missing
    cpu_probes: [imports, abi]
    no_switch_helps: true
    follows: [abi-mismatch]
    cause: A shared library that the stack needs is not installed, or not on the loader's path.
    fix: >-
      For a CUDA library, install torch and vLLM builds of one CUDA major version. For libhccl, libascendcl or libatb,
      install CANN and NNAL and source each one's set_env.sh. For libcuda or libascend_hal, give the container the
      host's driver.
    check: Search the disk for the file. If it is there, the path is wrong; if only another version is, the builds are mixed.
    source: https://github.com/vllm-project/vllm/issues/52300; https://github.com/vllm-project/vllm-ascend/issues/2727
    unless: [NCCL INFO, NET/Plugin, libnccl-net, libnccl-tuner, libnccl-profiler, libibverbs, libmlx5, dso_loader,
             Could not load dynamic library, Failed to load image Python extension, cannot be preloaded, libGL.so,
             libgthread, libtinfo]
    signatures:
      - {text: cannot open shared object file, unless: [WARNING]}
      - {text: cannot open shared object file, weak: true, unless: [libcuda.so.1]}
      - "libcu*not found in the system path"
      - "libnccl*not found in the system path"
      - Please check that the cann package is installed
      - Failed to load NCCL library
      - Failed to load HCCL library
      - 无法打开共享对象文件

  - id: out-of-memory
    no_switch_helps: true
    setting: true
    cause: A device ran out of memory. Its peers then wait for it, or lose their connection.
    fix: >-
      Lower gpu_memory_utilization, the batch size or the sequence length, or use more devices. NCCL and HCCL need
      memory of their own, outside torch's pool.
    check: Run nvidia-smi or npu-smi info before the start; memory in use by then belongs to another process.
    source: https://github.com/THUDM/slime/pull/1086
    signatures:
      - CUDA out of memory
      - NPU out of memory
      - "CUDA error: out of memory"
      - "Cuda failure*out of memory"
      - torch.OutOfMemoryError
      - torch.cuda.OutOfMemoryError
      - CUDA_ERROR_OUT_OF_MEMORY
      - Failed to CUDA calloc
      - EL0004
      - No available memory for the cache blocks
      - "Free memory on device*is less than desired"

  - id: hccl-connect
    waits: true
    accelerator: ascend
    follows: [duplicate-device, port-in-use, network-interface, out-of-memory, cann-version-mismatch,
      hccl-invalid-setting]
    cause: HCCL could not set up its links, because a peer was late, died or cannot be reached over the NPUs' network.
    fix: >-
      Fix the first error of the rank that did not connect. If it was only slow, raise HCCL_CONNECT_TIMEOUT. Across
      hosts, set HCCL_IF_IP and HCCL_SOCKET_IFNAME and give every NPU an address of its own (EI0014) and the same TLS
      setting (EI0016). After EJ0001, end the earlier job and wait 10 s.
    check: >-
      Find a rank that does not print this error: it is the one that was late or died. If every rank prints it, test
      the links with hccn_tool.
    source: CANN's HCCL error table; https://github.com/hiyouga/LlamaFactory/issues/5071
    signatures:
      - EI0006
      - EI0009
      - EI0010
      - EI0014
      - EI0015
      - EI0016
      - EJ0001
      - Getting socket times out
      - Transport init error
      - wait socket establish timeout
      - Failed to collect cluster information of the communicator
      - Failed to initialize the HCCP process
      - "HCCL*error*hcclCommInitRootInfo"
      - "HCCL*error*HcclGetRootInfo"
      - {text: "hcclCommInitRootInfo*error code is", weak: true}
      - {text: "HCCL error: *", needs: [HcclCommInitRank, HcclCommInitRootInfo, init_communicator], weak: true}

  - id: hccl-timeout
    only_a_hang: true
    waits: true
    accelerator: ascend
    follows: [hccl-connect, out-of-memory]
    cause: A running HCCL collective waited for a peer that never joined it.
    fix: Fix the rank that stopped, or that calls other collectives than the rest. Raise HCCL_EXEC_TIMEOUT only if it is just slow.
    check: Find a rank that does not print this error and run `stackshake hang` on its node; the ranks that print it only waited.
    source: CANN's HCCL error table; https://github.com/vllm-project/vllm-ascend/issues/1443
    signatures:
      - EI0002
      - wait execution of the Notify register times out
      - "Watchdog caught collective operation timeout*WorkHCCL"
      - "HCCL watchdog*timeout"
      - hccl fftsplus task timeout
      - {text: error code is 507048, weak: true}

  - id: cann-version-mismatch
    between_sides: true
    accelerator: ascend
    cause: The ranks run different CANN versions, and HCCL refuses the mix.
    fix: Install one CANN version on every side.
    check: Compare the version line of ascend_toolkit_install.info on each side.
    source: CANN's HCCL error table
    signatures:
      - EI0008
      - HCCL versions are inconsistent

  - id: hccl-invalid-setting
    accelerator: ascend
    setting: true
    cause: An HCCL environment variable has a value that HCCL refuses.
    fix: Correct or unset the variable that the message names. HCCL_CONNECT_TIMEOUT takes 120 to 7200 seconds.
    check: Run `env | grep HCCL_` in the shell that starts each rank.
    source: CANN's HCCL error table
    signatures:
      - EI0001
      - {text: "Environment variable [HCCL_*] is invalid"}
      - text: "HCCL_BUFFSIZE*too small"
        fix: Set HCCL_BUFFSIZE, in MB, to at least the size that the message gives, or lower the batch size.

  - id: gloo-connect
    waits: true
    cpu_probes: [gloo]
    follows: [network-interface, port-in-use, out-of-memory, duplicate-device]
    cause: >-
      A gloo group could not form. A member never made the call, or the host's name resolves to an address that
      its peers cannot reach.
    fix: >-
      Set GLOO_SOCKET_IFNAME to an interface that every rank reaches (lo on one host). Make every rank call new_group,
      the same number of times and in the same order.
    check: >-
      While it waits, run `stackshake hang`. A rank outside new_group is the cause; if all are
      inside it, the address is.
    source: pytorch/pytorch torch/csrc/distributed/c10d/ProcessGroupGloo.cpp; https://github.com/sgl-project/sglang/issues/3226
    signatures:
      - connectFullMesh failed
      - "gloo/transport/tcp*Connect timeout"
      - "gloo/transport/tcp*connect *Connection refused"
      - "gloo/transport/tcp*connect *No route to host"
      - "gloo/transport/tcp*connect *Network is unreachable"
      - "gloo/transport/tcp*timed out connecting"
      - "gloo/transport/tcp*failed to connect"
      - "gloo/transport/tcp*ss1.ss_family"
      - "makeDeviceForHostname*unsupported gloo device"
      - {text: Socket Timeout, needs: &in_gloo ["ProcessGroupGloo(", connectFullMesh, "gloo::rendezvous"]}
      - {text: "wait timeout after*keys", needs: *in_gloo}
      - {text: "wait timeout after*keys*/cpu/"}
      - {text: "gloo*Connection closed by peer", weak: true}
      - {text: "gloo*Connection reset by peer", weak: true}

  - id: rendezvous-timeout
    waits: true
    cpu_probes: [store, gloo]
    before_communicator: true
    follows: [gloo-connect, duplicate-device, network-interface, port-in-use, out-of-memory,
              driver-too-old, unsupported-gpu-arch, abi-mismatch, library-missing, shm-too-small, p2p-failure,
              nvls-failure, ib-failure, cuda-compat-shadow, api-mismatch, import-error, protocol-mismatch,
              stale-weight-group]
    cause: >-
      The ranks never met at the store. Its host died or never started, the address is wrong or blocked, or a rank
      is missing. A store hosted by torch 2.2 also never admits a client of torch 2.6 or later.
    fix: >-
      Read the log of the side that hosts the store for an earlier error. That is rank 0: the vLLM server in
      ms-swift and in TRL up to 1.10, and the trainer from TRL 1.11 on.
      Give every rank the same address, port and world size, open that port, and unset HTTP proxies.
      If the store's host has torch 2.2, upgrade the torch of that side, usually the server.
    check: >-
      While the client waits, run ss -ltn on the store's host. If nothing listens on the port, the cause is in that
      side's log; if something does, it is the address, a firewall or a missing rank.
    source: pytorch/pytorch torch/csrc/distributed/c10d/TCPStore.cpp; https://github.com/modelscope/ms-swift/issues/5545
    signatures:
      - client socket has timed out
      - "Timed out after*waiting for clients"
      - clients joined
      - Timed out initializing process group in store based barrier
      - client socket has failed to connect to any network address
      - RendezvousTimeoutError
      - RendezvousConnectionError
      - connect() timed out
      - text: Socket Timeout
        unless: [HCCL, EI0006, "socket timeout=", "socket timeout:"]
        needs: [torch, c10d, RuntimeError, DistStoreError]
      - {text: "vLLM server can't be reached", weak: true}
      - {text: "Servers not reachable after", weak: true}
      - text: "Max retries exceeded with url: /health"
        weak: true
        reports_only: true
        fix: The server does not answer. Start it before the trainer, read its log for an error, and check its host and port.
      - "wait timeout after*keys"
      - "waitForInput*timed out after"
      - "Did not receive response from front-end process within"
      - {text: "DistStoreError: wait timeout", weak: true, reports_only: true}
      - {text: "retrieving ncclUniqueId*got error", weak: true}
      - {text: "TCP client failed to connect/validate to host", weak: true}

  - id: collective-mismatch
    setting: true
    cause: The ranks called different collectives, or the same one with different sizes or settings.
    fix: Give every rank the same calls, shapes and types, and the same NCCL_PROTO and NCCL_ALGO.
    check: >-
      Run with NCCL_PROTO=Simple on every rank. If that passes, their settings or NCCL versions differ; if not, run with
      TORCH_DISTRIBUTED_DEBUG=DETAIL, which names the call.
    source: https://github.com/NVIDIA/nccl/issues/626
    signatures:
      - "message truncated*receiving"
      - Detected mismatch between collectives
      - collective mismatch error
      - EI0005

  - id: collective-timeout
    waits: true
    only_a_hang: true
    follows: [collective-mismatch, out-of-memory, p2p-failure, cumem-mismatch, shm-too-small, network-interface, nccl-version-mismatch,
              duplicate-device, hccl-timeout, hccl-connect, nvls-failure, ib-failure, cuda-ipc]
    cause: >-
      A rank never entered a collective, or the transport stalled. The rank that the watchdog names is one that
      waited, not the one that stayed away.
    fix: >-
      Make every rank call the same collectives in the same order, with no rank-0-only branch around one. If the
      transport stalls, try NCCL_P2P_DISABLE=1, then NCCL_IB_DISABLE=1.
    check: >-
      While it hangs, run `stackshake hang`. A rank outside the collective is the cause; if all are
      inside it, the transport is.
    source: pytorch/pytorch torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp
    unless: [WorkHCCL]
    signatures:
      - Watchdog caught collective operation timeout
      - "WorkNCCL(*before timing out"
      - "Timed out waiting*for recv operation to complete"
      - "Timed out waiting*for send operation to complete"
      - failed to pass monitoredBarrier
      - Some NCCL operations have failed or timed out
      - "Timeout at NCCL work"
      - "ProcessGroupNCCL's watchdog got stuck"
      - "Received a dump signal due to a collective timeout"
      - {text: NCCL timeout, weak: true, unless: ["timeout=", "timeout to", increas]}

  - id: barrier-mismatch
    waits: true
    cpu_probes: [stateless-group]
    between_sides: true
    no_switch_helps: true
    cause: >-
      vLLM changed the protocol of StatelessProcessGroup.barrier() in 0.9.0, so a side before it and a side after it
      wait for each other. A weight sync calls it after every tensor.
    fix: Install the same vLLM beside the trainer as the server runs, or at least keep both on one side of 0.9.0.
    check: Compare vllm.__version__ of the two sides. If both are 0.9.0 or later, a rank was late or had died.
    source: https://github.com/vllm-project/vllm/pull/18506
    signatures:
      - {text: "Barrier timed out after", needs: [vllm], weak: true}
      - {text: Failed to broadcast barrier_id, weak: true}

  - id: rank-died
    waits: true
    follows: [out-of-memory, duplicate-device, nccl-version-mismatch, shm-too-small, p2p-failure, cumem-mismatch,
              network-interface, collective-timeout, nvls-failure, ib-failure, cuda-ipc]
    cause: A rank's process ended while its peers still needed it.
    fix: Read that rank's last lines. With none, look in dmesg for the kernel's out-of-memory killer.
    check: Find the rank whose log ends first; the others only lost their connection to it.
    source: NVIDIA/nccl src/misc/socket.cc
    signatures:
      - {text: "NCCL WARN*Connection closed by remote peer", weak: true}
      - {text: remote process exited or there was a network error, weak: true}
      - {text: A worker died or was killed while executing a task, weak: true, reports_only: true}
      - {text: Segfault encountered, weak: true, reports_only: true}
      - {text: Remote end closed connection without response, needs: [vllm, sglang], weak: true, reports_only: true}

  - id: variable-not-exported
    cpu_probes: []
    setting: true
    cause: A variable is set on a line of its own, so it stays in the shell and the command never sees it.
    fix: Put export before it, or end its line with a backslash so that it joins the command.
    check: While the job runs, look for the variable in /proc/PID/environ.
    source: POSIX, Shell Command Language, "Simple Commands"

  - id: api-mismatch
    cpu_probes: [imports]
    no_switch_helps: true
    cause: A name, keyword or attribute that one package needs of another is not in the installed release.
    fix: >-
      Install releases that were made for each other: upgrade the older of the two packages, or hold the newer one
      back. `stackshake upgrade` finds the least change that does so.
    check: >-
      Take the package of the traceback's last frame and the one that lacks the name, and compare the dates of their
      releases. If they are of one time, a folder of the same name may hide the package; print its __file__.
    source: stackshake's `framework` and `tokenizer` probes; https://github.com/huggingface/trl/issues/4617
    reports_only: true
    unless: ["WARNING ", "[WARNING]", " INFO ", NoneType, partially initialized, unknown location]
    signatures:
      - "cannot import name*-packages/"
      - "cannot import name*from 'vllm."
      - "cannot import name*from 'sglang."
      - "cannot import name*from 'transformers"
      - "cannot import name*from 'trl"
      - "cannot import name*from 'torch"
      - "cannot import name*from 'verl."
      - "cannot import name*from 'deepspeed"
      - text: "cannot import name*GuidedDecodingParams"
        fix: >-
          This name is last in vLLM 0.11.2. Install that release or an earlier one, or upgrade the package that imports
          it; for TRL, to 0.27 or later.
      - text: has no attribute all_special_tokens_extended
        fix: &tokenizer Install transformers<5 beside this vLLM, or upgrade vLLM to a release made for transformers 5.
      - {text: "has no attribute 'all_special_tokens_extended'", fix: *tokenizer}
      - {text: "No module named 'vllm.", unless: [vllm._, vllm.vllm_flash_attn]}
      - "No module named 'sglang."
      - "No module named 'transformers."
      - "No module named 'trl."
      - "No module named 'torch."
      - "AttributeError: module '*' has no attribute"
      - "is already used by a Transformers config"
      - text: "zip() argument 2 is * than argument 1"
        needs: [lr_scheduler]
        fix: >-
          From torch 2.10, a scheduler checks its number of parameter groups, and DeepSpeed drops an empty group. Upgrade
          transformers, or hold torch below 2.10.
      # The reporter's own code can be the caller, and a wrong object lacks attributes too.
      - {text: cannot import name, weak: true}
      - {text: got an unexpected keyword argument, weak: true, unless: [reward]}
      - {text: "error: argument*invalid choice", weak: true}
      - {text: "TypeError: *required positional argument", weak: true}
      - {text: "TypeError: *positional arguments but", weak: true}
      - {text: "AttributeError: *has no attribute", weak: true, unless: ["'str'", "'list'", "'dict'", "'tuple'", "'int'"]}

  - id: protocol-mismatch
    cpu_probes: [protocol]
    between_sides: true
    no_switch_helps: true
    cause: The trainer and the server disagree on a route, a field or the layout of packed weights.
    fix: Give both sides the same release of the framework and of vLLM, and upgrade them together.
    check: Fetch /openapi.json from the server. If it lists no weight-sync route, the command was wrong; if others, the release.
    source: stackshake's `protocol` and `weight-transfer` probes; https://github.com/huggingface/trl/issues/3587
    reports_only: true
    signatures:
      - text: '/get_world_size/ HTTP/1.1" 404'
        fix: &no_route >-
          The server lacks the trainer's weight-sync routes. Start it with the trainer's own command (`trl vllm-serve`
          or `swift rollout`) from the same release as the trainer. A plain `vllm serve` suits only TRL 1.11 and later,
          and needs VLLM_SERVER_DEV_MODE=1.
      - {text: '/get_world_size HTTP/1.1" 404', fix: *no_route}
      - {text: get_world_size 404, fix: *no_route}
      - {text: '/init_communicator HTTP/1.1" 404', fix: *no_route}
      - {text: '/get_tensor_parallel_size/ HTTP/1.1" 404', fix: *no_route}
      - {text: '/init_communicator/ HTTP/1.1" 404', fix: *no_route}
      - {text: '/init_weight_transfer_engine HTTP/1.1" 404', fix: *no_route}
      - {text: '/update_weights HTTP/1.1" 404', fix: *no_route}
      - {text: '_weight_update HTTP/1.1" 404', fix: *no_route}
      - {text: "Request failed: 404", needs: &client [vllm_client, VLLMClient, init_communicator], fix: *no_route}
      - {text: '"detail":"Not Found"', needs: *client, fix: *no_route}
      - {text: "Request failed: 422", needs: *client, weak: true}
      - '/init_communicator/ HTTP/1.1" 422'
      - '/update_named_param/ HTTP/1.1" 422'
      - {text: "KeyError: 'logprobs'", needs: *client}
      - {text: "KeyError: 'prompt_ids'", needs: *client}
      - {text: "KeyError: 'logprob_token_ids'", needs: *client}

  - id: weights-mismatch
    cpu_probes: [rollout]
    between_sides: true
    no_switch_helps: true
    cause: >-
      After a sync that raised no error, the engine does not generate with the trainer's weights. A tensor was dropped or
      damaged, the sync was skipped, or the prefix cache was not reset.
    fix: Give both sides the same release of the framework and of vLLM, and compare the parameters' names and dtypes.
    check: >-
      Run `stackshake doctor`, whose rollout probe names the tensors. Or generate before the first update, and after one
      at a learning rate of 0: if the text changes, the update is at fault.
    source: stackshake's `rollout` probe; https://github.com/modelscope/ms-swift/issues/9787
    reports_only: true
    signatures:
      # In many vocabularies this is token 0, which a model repeats once its logits are NaN.
      - text: "!!!!!!!!!!"
        needs: [update_weight, update_named_param, weight sync, weight_sync, 权重同步]
        weak: true

  - id: import-error
    cpu_probes: [imports]
    no_switch_helps: true
    cause: A package of the stack raises an error when it is imported.
    fix: Install the versions that were current when that package was released; the traceback's last frame names the one that does not fit.
    check: Import that package alone, with the Python that runs the job, and run pip check.
    source: the imports probe; https://github.com/vllm-project/vllm/issues/1367
    follows: [abi-mismatch, library-missing]
    reports_only: true
    unless: ["WARNING ", "[WARNING]", " INFO "]
    signatures:
      - text: "ModuleNotFoundError: No module named"
        unless: ["'vllm.", "'sglang.", "'transformers.", "'trl.", "'torch."]  # api-mismatch
        fix: >-
          Install the missing package for the Python that runs the job. If only a part of a package is missing, it is
          another release than its user expects.
      # A lazy import prints the error without its class.
      - text: No module named
        needs: [because of the following error]
        unless: ["'vllm.", "'sglang.", "'transformers.", "'trl.", "'torch."]
        fix: >-
          If you do not use the missing package, its importer takes it for installed, as TRL up to 0.28 does beside
          transformers 5: upgrade the importer, or hold transformers below 5. Otherwise install the package.
      - {text: "Failed to import*because of the following error", weak: true}
      - text: "cannot import name*unknown location"
        fix: &hidden >-
          A checkout that was never built, or a file of the same name, usually hides the installed package. Run from
          another folder; if that does not help, install the package again.
      - {text: partially initialized module, fix: *hidden}
      - {text: "No module named 'vllm._C'", fix: *hidden, weak: true}
      - {text: RayTaskError(ModuleNotFoundError), weak: true}
      - {text: RayTaskError(ImportError), weak: true}

  - id: wrong-values
    cause: An exchange finished, and the values that arrived are not those that were sent.
    fix: Do not train or serve on this stack. Retry with NCCL_P2P_DISABLE=1; if that helps, check PCIe ACS and the IOMMU.
    source: the probes, which check every value

  - id: communicator-disabled
    no_switch_helps: true
    cause: >-
      vLLM's communicator switched itself off, because its library did not load or VLLM_DISABLE_PYNCCL is set.
      Broadcasts then do nothing, with no error, and the weights never arrive.
    fix: Unset VLLM_DISABLE_PYNCCL, and point VLLM_NCCL_SO_PATH (or HCCL_SO_PATH) at a library that loads, or unset it.
    check: Look for an earlier line in which vLLM fails to load the library; if there is none, the variable is set.
    source: vllm-project/vllm vllm/distributed/device_communicators/pynccl.py and weight_transfer/nccl_common.py
    follows: [library-missing]
    signatures:
      - PyNccl communicator is disabled on

  - id: mixed-install
    cause: The environment holds packages that do not belong together, such as two NCCL wheels, which overwrite one file.
    fix: Install the stack again into a clean environment, with every version from one release's pins.
    source: the versions probe; https://github.com/NVIDIA/nccl/issues/1267
