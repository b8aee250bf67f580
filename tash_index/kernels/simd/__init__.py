"""What kernels are written with: the compiler, a SIMD vector type and scratch arrays."""
