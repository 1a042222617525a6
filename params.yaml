format_version: 1

# Written by `vmmr data add`. The simulated sample is used until there is a training source.
datasets: {}

studies: {}  # written by `vmmr study use`
weights_from: {}  # `A: B` initialises experiment A with the weights of experiment B
order_from: {}  # `A: B` orders the classes of experiment A by their accuracy in experiment B

sample:
  seed: 0
  images: 450  # per source

prepare:
  seed: 0
  validation: 0.1
  test: 0.2

fusion:
  level: make  # make, model, model-year, class, type, colour or view
  min_sources: 2
  preset:  # fusion-makers or fusion-models; overrides level and min_sources

tracking:
  remote_galleries: false  # true uploads example images, with licence plates and faces, to a server

# Each experiment trains one model, and can override any value of its recipe, such as backbone.
# Recipes: robust, robust-finetune, zero-shot, finetune, quick, paper, boosting.
experiments:
  studio:
    sources: [studio]
    recipe: quick
    epochs: 5
  adverts:
    sources: [adverts]
    recipe: quick
    epochs: 5
  frontal:
    sources: [frontal]
    recipe: quick
    epochs: 5
  fusion:
    sources: [all]
    recipe: quick
    epochs: 5
