# Eight shards of one search. The image has your binary as `sim`, and the claim is a volume that
# every pod can write. When the job is complete, run `sim merge /shards/*.shard-*.json` on it.
apiVersion: batch/v1
kind: Job
metadata:
  name: crashpoint
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimit: 8
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: shard
          image: YOUR-IMAGE
          command: [sh, -c]
          # A violation or an inconclusive shard is a result for `merge`, and no reason to retry. An evicted
          # pod passes SIGTERM on, so that the search writes what it has covered, and then fails to be retried.
          args:
            - |
              sim check --all --faults 2 --seeds 1000000 --jobs 2 --shard "$((JOB_COMPLETION_INDEX + 1))/8" --out /shards &
              search=$!
              trap 'kill -TERM "$search"; wait "$search"; exit 143' TERM
              wait "$search"
              case $? in 0 | 1 | 3) exit 0 ;; *) exit 1 ;; esac
          resources:
            # One CPU for each of --jobs.
            requests:
              cpu: "2"
              memory: 1Gi
          volumeMounts:
            - name: shards
              mountPath: /shards
      volumes:
        - name: shards
          persistentVolumeClaim:
            claimName: crashpoint-shards
