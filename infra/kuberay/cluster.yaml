# Only the head runs while there is no job. docs/deploying.md says how to make the settings and the secret.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cpnet
spec:
  rayVersion: 2.61.0
  # KubeRay makes up the token, and keeps it in a Secret named after the cluster.
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    # Longer than the pauses between a job's stages, as a new pod may first have to pull the image.
    idleTimeoutSeconds: 300
    securityContext: &unprivileged
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}

  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      # No CPUs, so that tasks cannot starve the jobs' drivers.
      num-cpus: "0"
    template:
      metadata:
        annotations:
          # Every running job ends with the head.
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
      spec:
        restartPolicy: Never
        securityContext: &non-root
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray-head
            image: cpnet:cpu
            securityContext: *unprivileged
            envFrom: &settings
              - configMapRef: {name: cpnet-settings}
              - secretRef: {name: cpnet-s3}
            resources:
              # Ray's own processes, and 2 GB each for the drivers of a training and a count.
              requests: {cpu: 2, memory: 8Gi}
              limits: {cpu: 2, memory: 8Gi}

  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: *non-root
          containers:
            - name: ray-worker
              image: cpnet:cpu
              securityContext: *unprivileged
              envFrom: *settings
              resources:
                # 1.5 GB a core, and the object store.
                requests: {cpu: 8, memory: 18Gi}
                limits: {cpu: 8, memory: 18Gi}

    - groupName: gpu
      minReplicas: 0
      # These start for jobs with --device cuda.
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: *non-root
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: cpnet:cuda
              securityContext: *unprivileged
              envFrom: *settings
              resources:
                requests: {cpu: 6, memory: 24Gi, nvidia.com/gpu: 1}
                limits: {cpu: 6, memory: 24Gi, nvidia.com/gpu: 1}
