"""Make one run of a distributed job: rank 0 writes, and the other ranks send it what they measure."""
