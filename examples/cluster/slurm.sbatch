#!/bin/bash
# sbatch slurm.sbatch
#
# The nodes share this directory and your home directory, which contains Ray's token. If the job
# is preempted and requeued, the run resumes from its checkpoint.
#SBATCH --job-name=keepaway
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --requeue

set -eu
. .venv/bin/activate
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=nowhere
ray get-auth-token --generate >/dev/null

head=$(hostname)
port=$((20000 + SLURM_JOB_ID % 10000))
node=(--num-cpus "$SLURM_CPUS_PER_TASK" --block)

srun --nodes=1 --ntasks=1 --nodelist="$head" \
    ray start --head --port "$port" --include-dashboard false "${node[@]}" &
until ray health-check --address "$head:$port" 2>/dev/null; do sleep 2; done
others=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes="$others" --ntasks="$others" --exclude="$head" \
    ray start --address "$head:$port" "${node[@]}" &

# Nodes are used as they join. Slurm terminates Ray when this script exits.
keepaway train --address "$head:$port" --out "runs/slurm-$SLURM_JOB_ID" \
    --set search.population=512 --set search.elites=64 --set budget.hours=100000
