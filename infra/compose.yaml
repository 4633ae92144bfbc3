# Ray, MLflow and S3 on one machine. docs/deploying.md says how to build the image and make the secrets.
name: cpnet

x-service: &service
  image: cpnet:cpu
  pull_policy: never
  init: true
  restart: unless-stopped

x-patience: &patience
  interval: 10s
  timeout: 10s
  start_period: 2m

x-s3-keys: &s3-keys
  # Other names than AWS's, so that real keys in the shell do not end up here.
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?see docs/deploying.md}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?see docs/deploying.md}

x-s3-client: &s3-client
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-ray-node: &ray-node
  <<: *service
  # Ray keeps its objects in shared memory if they fit there, and otherwise on disk, which is far slower.
  shm_size: 4gb
  environment:
    <<: *s3-client
    RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES: "4000000000"
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?see docs/deploying.md}
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?see docs/deploying.md}
    CPNET_CHECKPOINTS: s3://cpnet/checkpoints

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -dir=/data
      # The master, volume and filer ports ask for no key, so they stay inside the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      # Each bucket takes several volumes at once; these take no disk until they are filled.
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=1000
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  buckets:
    <<: *service
    restart: on-failure:5
    command:
      - python
      - -c
      - |
        import s3fs
        for bucket in ("cpnet", "mlflow"):
            s3fs.S3FileSystem().makedirs(bucket, exist_ok=True)
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_DB: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see docs/deploying.md}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      <<: *patience
      # Over TCP, because the server that sets up a new database answers on the socket and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]

  mlflow:
    <<: *service
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --host=0.0.0.0
      - --port=5000
      - --workers=2
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=s3://mlflow
      # MLflow refuses a Host header that it does not know, and a service's name is one.
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      <<: *s3-client
      PGPASSWORD: ${POSTGRES_PASSWORD:?see docs/deploying.md}
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow-login.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?see docs/deploying.md}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SESSION_KEY:?see docs/deploying.md}
      # Its background job runner takes several processes, and cpnet has no use for it.
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    configs:
      - {source: mlflow-login, target: /etc/mlflow-login.ini}
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      buckets: {condition: service_completed_successfully}
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5000/health"]

  head:
    <<: *ray-node
    # No CPUs, so that tasks cannot starve the jobs' drivers.
    command: [ray, start, --block, --head, --port=6379, --dashboard-host=0.0.0.0, --num-cpus=0]
    ports: ["127.0.0.1:8265:8265"]
    # Keeps the ImageNet download and the converted models.
    volumes: ["head:/home/cpnet"]
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8265/api/gcs_healthz"]

  worker:
    <<: *ray-node
    command: [ray, start, --block, "--address=head:6379", "--num-cpus=${WORKER_CPUS:-2}"]
    depends_on:
      head: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:52365/api/local_raylet_healthz"]

configs:
  mlflow-login:
    content: |
      [mlflow]
      admin_username = admin
      default_permission = READ
      database_uri = postgresql+psycopg2://mlflow@postgres/mlflow
      auth_cache_ttl_seconds = 60

volumes:
  head:
  postgres:
  s3:
