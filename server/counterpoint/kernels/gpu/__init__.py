"""GPU kernels in Triton. They share the reference's cache layout: [pages, kv_heads, 2, PAGE_SIZE, head_dim]."""
