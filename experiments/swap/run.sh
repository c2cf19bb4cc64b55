#!/usr/bin/env bash
# Every run of this experiment. Run it again to resume.
set -euo pipefail

run() {  # FOLDER ROUNDS SEEDS METHODS SETTING=VALUES
    sos-lightning run experiments/swap/recipe.yaml --out "logs/swap/$1" --train.trainer.max_epochs "$2" \
        --sweep "method=$4" --sweep "train.model.$5" --sweep "seed=$3" "${@:6}"
}

# What the runs start from. It is reused if it is there.
sos-lightning generate --numbers 4 --count 180000 --held-out-count 2000 --strategy blind-pruned \
    --teacher-options '{"leave": 0.1}' --dialect stack --seed 0 --out logs/self-taught/data

# The value loss's weight is 2 / lambda, as the policy's gradient is.
run tuning/apa 96 0 fixed,swap loss.lambda_=2 --train.model.value_loss.weight 1
run tuning/apa 96 0 fixed,swap,often,patience,trend loss.lambda_=0.1 --train.model.value_loss.weight 20
run tuning/rivals 96 0 ppo,grpo optimizer.lr=0.0005,0.001,0.002

run runs/apa 320 0,1,2 fixed,swap loss.lambda_=0.01 --train.model.value_loss.weight 200
run runs/apa 320 0,1,2 often loss.lambda_=0.1 --train.model.value_loss.weight 20
run runs/rivals 320 0,1,2 ppo optimizer.lr=0.0005
run runs/rivals 320 0,1,2 grpo optimizer.lr=0.001

long() {  # ROUNDS SEEDS
    local seldom=(--train.trainer.check_val_every_n_epoch 16)
    run long "$@" fixed loss.lambda_=0.01 --train.model.value_loss.weight 200 "${seldom[@]}"
    run long "$@" often loss.lambda_=0.1 --train.model.value_loss.weight 20 "${seldom[@]}"
}
long 1280 0,2
long 1792 1  # 1280 gives the figures of the earlier stop

sos-lightning run experiments/swap/three-numbers.yaml --out logs/swap/three-numbers --sweep every=null,4 --sweep seed=0,1,2

sos-lightning report logs/swap/tuning/apa/method={fixed,swap},train.model.loss.lambda_=0.1,seed=0 --out logs/swap/curves.svg
sos-lightning report logs/swap/long --out logs/swap/long.svg
