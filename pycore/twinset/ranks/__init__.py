"""What the ranks of a process group check and agree on before they share an epoch."""
