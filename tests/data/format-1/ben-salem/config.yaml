env: bars
engine: fast
width: 288
height: 512
pipe_gap: 100
view: one-pipe
widths: null
heights: null
pipe_gaps: null
level_step: 10
bar_probability: 0.3
max_height: 0.6
field_of_view: 4
bars_view: grid
env_kwargs: {}
frame_stack: 1
curriculum_steps: 0
curriculum_ease: 1.5
recipe: ben-salem
actors: 1
shards: 2
seed: 7
device: auto
serial: true
until: budget
target_score: null
max_seconds: null
max_updates: 43
max_steps: null
max_episodes: 1000
metrics_seconds: 0.5
actor:
  games: 4
  n_step: 1
  discount: 0.8
  time_limit: 100
  reward_scale: 1.0
  survival_bonus: 0.0
  centring_bonus: 0.0
  rehearsal: 0.25
  rehearsal_checks: 8
  rehearsal_steps: 100
exploration:
  schedule: linear
  base: 0.2
  spread: 7.0
  start: 0.99
  end: 0.01
  decay: 0.999995
  horizon: 1000
  unit: episodes
replay:
  capacity: 200
  warmup: 100
  prioritized: false
  alpha: 0.6
  beta: 0.4
network:
  layers:
  - 8
  activation: relu
  dueling: mean
  split_streams: true
  convolutions:
  - 3
  - 4
  noise: 0.0
  atoms: 1
  value_min: -1.0
  value_max: 9.0
learner:
  batch_size: 16
  double: true
  loss: squared
  learning_rate: 0.0003
  final_rate_share: 1.0
  decay_updates: 40000
  weight_decay: 0.0
  amsgrad: false
  target_update: soft
  target_rate: 0.1
  target_period: 50
  target_unit: updates
  average_rate: 1.0
  cuda_graph: true
  threads: 1
flow:
  samples_per_insert: 4.0
  message: 8
  round: 4
  prefetch: 0
evaluation:
  every: 16
  episodes: 4
  picking_episodes: null
  proof_states: 2000000000
checkpoint:
  seconds: 30.0
  keep: 2
supervision:
  timeout: 30.0
  start_timeout: 300.0
  failures: 5
