# An AWS cluster: a GPU head for the learner and the replay, and spot CPU workers for the actors.
#
#   ray up cluster.yaml
#   ray submit cluster.yaml train.py                     # one actor for each free CPU
#   ray submit cluster.yaml train.py -- --actors 64      # the autoscaler adds workers
#   ray rsync-down cluster.yaml '~/runs/' runs           # brings the runs home; `ray down` destroys them
#   ray down cluster.yaml
#
# Run these from the checkout's root. docs/clusters.md has the rest.
cluster_name: flappy-apex
max_workers: 16
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # Of its 8 cores, 4 are kept from the actors for the learner, the shards and the evaluator.
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256}
  spot:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 8}
    node_config:
      InstanceType: c6i.2xlarge
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/flappy-apex: .
# Exclusions also apply to `ray rsync-down`, so the checkout's own runs/ is left out by .gitignore instead.
rsync_exclude: [.git, deploy/auth_token, .venv*, __pycache__, "*.egg-info"]
rsync_filter: [.gitignore]

# Every node needs the same Python, 3.14, whatever its image has.
setup_commands:
  - python3 -m pip install --quiet --user uv
  - test -d ~/flappy-venv || python3 -m uv venv --seed --python 3.14 ~/flappy-venv
  - ~/flappy-venv/bin/pip install --quiet --constraint ~/flappy-apex/constraints.txt --editable "$HOME/flappy-apex[s3]" boto3
  - grep -q flappy-venv ~/.bashrc || echo 'export PATH=~/flappy-venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  # This is what tells train.py to join the cluster rather than start a Ray of its own.
  - grep -q RAY_ADDRESS ~/.bashrc || echo 'export RAY_ADDRESS=auto' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_NODE_MARKET_TYPE=spot ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
