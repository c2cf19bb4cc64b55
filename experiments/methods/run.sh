#!/usr/bin/env bash
# Every run of this experiment. Run it again to resume.
set -euo pipefail

run() {  # FOLDER OPTIONS
    sos-lightning run experiments/methods/recipe.yaml --out "logs/methods/$1" "${@:2}"
}
tune() {
    run "$@" --data.numbers 3 --split validation
}

methods=(step-apa step-ppo apa ppo awr grpo grpo-k3 dr-grpo dapo gspo rloo star)
tune rates "${methods[@]/#/--arm=}" --sweep train.model.optimizer.lr=0.0005,0.001,0.002
tune rates --arm dapo --arm star --sweep train.model.optimizer.lr=0.004  # their best was the largest

# The value loss's weight is 2 / lambda, as the policy's gradient is. 1000 rounds never pass.
tune swaps --train.model.optimizer.lr 0.001 \
    --sweep train.trainer.callbacks.every_n_rounds=null,1,4,16,1000 \
    --arm lambda-2 train.model.loss.lambda_=2 train.model.value_loss.weight=1 \
    --arm lambda-0.2 train.model.loss.lambda_=0.2 train.model.value_loss.weight=10 \
    --arm lambda-0.02 train.model.loss.lambda_=0.02 train.model.value_loss.weight=100 \
    --arm lambda-0.002 train.model.loss.lambda_=0.002 train.model.value_loss.weight=1000

pupils=experiments/methods/pupils
run countdown --sweep seed=0,1,2 --data.numbers 3
run sokoban --sweep seed=0,1,2 --puzzle sokoban --pupil $pupils/sokoban --budget 26 --context null
run queens --sweep seed=0,1,2 --puzzle queens --pupil $pupils/queens --budget 20 --context null
