# @package _global_
suite: full
benchmarks:
  - ane
  - integrity
  - gemm
  - hbm
  - nvbandwidth
  - nccl
  - flash_attention
  - gemm_power
  - gemm_shmoo
  - tp_gemm
  - llm
  - op_profile
  - training
  - pretrain
  - storage

integrity:
  rounds: 16
ane:
  duration_s: 15
nccl:
  collective: [all_reduce, all_gather, reduce_scatter, broadcast, all_to_all, sendrecv]
  in_place: [true, false]
flash_attention:
  causal: [false, true]
