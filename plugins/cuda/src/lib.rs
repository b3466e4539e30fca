//! Finds the PCI address of a CUDA device for mca.
