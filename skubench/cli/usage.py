"""The text of --help. It is written out, since Hydra takes too long to start."""

USAGE = """\
skubench: does this machine deliver what its SKU should, and if not, why?

usage: {program} [-m] [--json] [--strict] [--config-dir DIR] [KEY=VALUE ...]
       {program} COMMAND [--help] ...

Measure and judge:
  {program}                              detect the device and run the standard suite
  {program} +sku=nd_h100_v5              the same, against that SKU
  {program} suite=quick                  or standard, full, burn_in, cluster
  {program} benchmarks=gemm,hbm gemm.dtype=bf16 devices=0,1
  {program} -m benchmarks=gemm gemm.dtype=fp8e4m3,bf16      a sweep
  {program} benchmarks=llm model=llama3_8b,mistral_7b
  {program} reference=mine.json          against your own reference
  {program} --cfg job                    show every setting, and run nothing

Commands:
  list [NAME]            all names, or what a SKU expects, or a benchmark's settings
  doctor [FILE]          the health of this machine, or from saved nvidia-smi, dmesg or dcgmi diag
  compare PATH           judge a saved run, or another tool's log
  diff OLD NEW           before and after, or a reference and a run
  versus RUN...          machines side by side, with what their work costs
  record RUN... --to F   make a reference from runs
  fleet DIR...           many nodes
  report RUN             write report.html and the exports again
  bundle RUN             one archive to send to a provider

Keys: sku, suite, model, benchmarks, devices, output_dir, reference, tolerance, require,
network, strict, timeout_s, hang_s, start_ahead, price_per_hour, metrics_to, verdict_to, platform,
steps, and BENCHMARK.SETTING.

Exit codes: 0 nothing failed, 1 the machine failed, 2 bad input, 3 incomplete.
"""
