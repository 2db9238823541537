# Trains on two nodes of eight GPUs under Kubeflow's Training Operator, 1.7 or later.
#
# The image needs ptrain, NCCL and torchrun, which takes the nodes and their master from the
# operator. The volume must be ReadWriteMany: the ranks meet in their working directory, which here
# also holds the configuration, the data and the checkpoints.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: ptrain
spec:
  nprocPerNode: "8"
  runPolicy:
    backoffLimit: 20
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure # A pod that starts again resumes from checkpoint.save.
      template: &pod
        spec:
          containers:
            - name: pytorch # The operator requires this name.
              image: registry.example.com/ptrain:latest
              workingDir: /job
              command: [torchrun, --no-python, ptrain, run, config.yaml, checkpoint.save=run]
              resources:
                requests: {cpu: 32}
                limits: {nvidia.com/gpu: 8}
              volumeMounts:
                - {name: job, mountPath: /job}
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: job, persistentVolumeClaim: {claimName: ptrain}}
            - {name: shm, emptyDir: {medium: Memory}}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
