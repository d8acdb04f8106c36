env: flappy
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
bars_view: nearest
env_kwargs: {}
frame_stack: 3
curriculum_steps: 0
curriculum_ease: 1.5
recipe: null
actors: 1
shards: 2
seed: 7
device: auto
serial: true
until: budget
target_score: null
max_seconds: 600.0
max_updates: 43
max_steps: null
max_episodes: null
metrics_seconds: 0.5
actor:
  games: 4
  n_step: 5
  discount: 0.99
  time_limit: 1000
  reward_scale: 1.0
  survival_bonus: 0.0
  centring_bonus: 0.0
  rehearsal: 0.25
  rehearsal_checks: 8
  rehearsal_steps: 100
exploration:
  schedule: ladder
  base: 0.4
  spread: 7.0
  start: 1.0
  end: 0.05
  decay: 0.999995
  horizon: 200000
  unit: steps
replay:
  capacity: 200
  warmup: 100
  prioritized: true
  alpha: 0.9
  beta: 0.2
network:
  layers:
  - 8
  activation: relu
  dueling: mean
  split_streams: false
  convolutions: []
  noise: 0.0
  atoms: 1
  value_min: -5.0
  value_max: 5.0
learner:
  batch_size: 16
  double: true
  loss: huber
  learning_rate: 0.006
  final_rate_share: 0.05
  decay_updates: 14000
  weight_decay: 0.0
  amsgrad: false
  target_update: soft
  target_rate: 0.05
  target_period: 50
  target_unit: updates
  average_rate: 0.01
  cuda_graph: true
  threads: 1
flow:
  samples_per_insert: 4.0
  message: 32
  round: 4
  prefetch: 2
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
