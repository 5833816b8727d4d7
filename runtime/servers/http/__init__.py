"""The Open Inference Protocol (KServe v2). `codec` needs no extra; the rest needs `http`."""
