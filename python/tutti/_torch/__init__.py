"""The backend of torch.distributed. Nothing here is imported until a process group is made."""
