# @package _global_
gemm:
  extra_dtypes: [bf16, fp16, tf32, fp32, fp64, int8]
gemm_power:
  duration_s: 120
flash_attention:
  passes: [fwd_bwd]
  seq_lens: [1024, 4096, 8192, 16384]
  head_dims: [64, 128]
training:
  recipe: [tuned, aime]
llm:
  precision: [auto, bf16]
  sweep: true
