raise RuntimeError("rocminfo found no GPU")
