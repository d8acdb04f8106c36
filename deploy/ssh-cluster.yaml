# A cluster of your own machines. Each needs ssh, rsync and the same python3.14.
# Fill in the addresses, the user and the key, then from the checkout's root:
#
#   ray up deploy/ssh-cluster.yaml
#   ray submit deploy/ssh-cluster.yaml train.py
#   ray rsync-down deploy/ssh-cluster.yaml '~/runs/' runs
#
# `ray up` and `ray down` end every Ray process of that user on these machines.
cluster_name: flappy-apex-ssh
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/flappy-apex: .
# Exclusions also apply to `ray rsync-down`, so the checkout's own runs/ is left out by .gitignore instead.
rsync_exclude: [.git, deploy/auth_token, .venv*, __pycache__, "*.egg-info"]
rsync_filter: [.gitignore]

setup_commands:
  - test -d ~/flappy-venv || python3.14 -m venv ~/flappy-venv
  - ~/flappy-venv/bin/python -m pip install --quiet --constraint ~/flappy-apex/constraints.txt --editable ~/flappy-apex
  - grep -q flappy-venv ~/.bashrc || echo 'export PATH=~/flappy-venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  # This is what tells train.py to join the cluster rather than start a Ray of its own.
  - grep -q RAY_ADDRESS ~/.bashrc || echo 'export RAY_ADDRESS=auto' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler never starts the workers of a `local` provider.
  - RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  # Machines labelled on-demand may hold replay shards.
  - RAY_NODE_MARKET_TYPE=on-demand ray start --address=$RAY_HEAD_IP:6379
