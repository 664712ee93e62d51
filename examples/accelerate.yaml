# accelerate launch --config_file accelerate.yaml -m bdi_plugin train auto --base MODEL
# On several machines, set the last three on each, and give all the same BDI_STORE and BDI_REGISTRY.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
num_machines: 1
machine_rank: 0
main_process_ip: 127.0.0.1
