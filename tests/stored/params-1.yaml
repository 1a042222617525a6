# `vmmr data add` fills this in. Until it holds a training source, the simulated sample stands in.
datasets:
  web: {external: false, format: folders}

studies: {}  # `vmmr study use` fills this in
weights_from: {}  # with `A: B`, the experiment A starts from B's weights
order_from: {}  # with `A: B`, A orders its classes by B's accuracy

sample:
  seed: 0
  images: 450  # for each source

prepare:
  seed: 0
  validation: 0.1
  test: 0.2

fusion:
  level: make  # make, model, model-year, class, type or view
  min_sources: 2
  preset:  # fusion-makers or fusion-models fixes the level and the classes instead

# One model each. The recipes are robust, robust-finetune, zero-shot, finetune, quick and paper.
# An experiment can replace any value of its recipe, such as backbone or image_size.
experiments:
  zero-shot:
    sources: [all]
    recipe: zero-shot
    backbone: google/siglip2-base-patch16-224
  web:
    sources: [web]
    recipe: robust
    backbone: google/siglip2-base-patch16-224
