# args: size, bits, rerank. query_args: nprobe or nflip, k_factor. See module.py.
float:
  any:
  - name: ivf(tash)
    module: vibe.algorithms.tash
    constructor: Tash
    singularity_image: tash
    disabled: false
    base_args: ['@metric', ivf]
    run_groups:
      base:
        args: [[1, 2], [0.6, 1], sq8]
        query_args: [[1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128], [1, 2, 4, 8]]
      precise:
        args: [1, 2, fp16]
        query_args: [[16, 32, 64, 128, 256, 512, 1024], [2, 4, 8, 32]]
  - name: flat(tash)
    module: vibe.algorithms.tash
    constructor: Tash
    singularity_image: tash
    disabled: false
    base_args: ['@metric', flat]
    run_groups:
      base:
        args: [0, [0.125, 0.25, 1], fp16]
        query_args: [0, [1, 2, 4, 8, 16, 32, 64, 128, 512]]
  - name: mih(tash)
    module: vibe.algorithms.tash
    constructor: Tash
    singularity_image: tash
    disabled: false
    base_args: ['@metric', mih]
    run_groups:
      base:
        args: [16, [0.125, 0.25, 1], fp16]
        query_args: [[0, 1, 2], [1, 4, 16, 64, 256]]
