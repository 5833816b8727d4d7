"""Who decides: the SandBox, the partitioner, the actors, the servers and the command line."""
