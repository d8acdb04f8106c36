# A KubeRay job on a cluster of its own. Build the image from deploy/Dockerfile, push it where your nodes can pull it,
# put its name and your bucket below, then: kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: flappy-apex
spec:
  # The pods go when the job ends, so the mirror is what keeps the run.
  entrypoint: flappy train --actors 16 --mirror s3://my-bucket/flappy-apex
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # keeps the actors off the head, which has the learner, the shards and the evaluator
      template:
        spec:
          containers:
            - name: head
              image: flappy-apex:0.1.0
              resources:
                requests: {cpu: 4, memory: 12Gi}
                limits: {cpu: 4, memory: 12Gi, nvidia.com/gpu: 1}
    workerGroupSpecs:
      - groupName: actors
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: flappy-apex:0.1.0
                resources:
                  requests: {cpu: 8, memory: 6Gi}
                  limits: {cpu: 8, memory: 6Gi}
