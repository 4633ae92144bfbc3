# KubeRay retries no job on a cluster that it shares. Creating this one again resumes from the last checkpoint.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cpnet-train
spec:
  clusterSelector:
    ray.io/cluster: cpnet
  entrypoint: jobs/train.py s3://cpnet/prepared --register cpnet --device cuda
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: cpnet:cpu
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
