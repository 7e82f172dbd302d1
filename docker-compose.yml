# docs/deployment.md explains this file. Choose a judge with `--profile gpu` or `--profile cpu`.
name: patmd

x-patmd: &patmd
  build: .
  restart: unless-stopped
  stop_grace_period: 40s # Longer than worker.drain_seconds.
  environment:
    PATMD_POLICIES: ${POLICIES:-hateful}
    PATMD_KAFKA__BROKERS: kafka:19092
    PATMD_DATABASE_URL: postgresql://patmd:${POSTGRES_PASSWORD:?set it in .env}@postgres/patmd
    PATMD_MILVUS__URI: http://milvus:19530
    PATMD_JUDGE__URL: http://vllm:8000/v1
    PATMD_HTTP__HOST: 0.0.0.0
    PATMD_HTTP__TOKEN: ${HTTP_TOKEN:?set it in .env}
    PATMD_HTTP__ALLOW_HOSTS: console
  volumes:
    - encoders:/models
  # Not on the judge: posts wait in Kafka until it is up.
  depends_on:
    kafka: { condition: service_healthy }
    postgres: { condition: service_healthy }
    milvus: { condition: service_healthy }

x-vllm: &vllm
  restart: unless-stopped
  ipc: host
  environment:
    VLLM_CPU_KVCACHE_SPACE: "4"
    VLLM_NO_USAGE_STATS: "1"
  volumes:
    - judge:/root/.cache/huggingface
  networks:
    default:
      aliases: [vllm]
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
    interval: 15s
    start_period: 20m

services:
  detect:
    <<: *patmd
    command: [run, --role, detect]

  sync:
    <<: *patmd
    command: [run, --role, sync]

  console:
    <<: *patmd
    command: [run, --role, http]
    ports:
      - 127.0.0.1:8080:8080

  vllm-gpu:
    <<: *vllm
    profiles: [gpu]
    image: vllm/vllm-openai:v0.32.0 # CUDA 13, which needs driver 580 or later.
    command:
      - ${JUDGE_MODEL:-Qwen/Qwen3-VL-8B-Instruct}
      - --max-model-len=16384
      - --gpu-memory-utilization=${JUDGE_GPU_SHARE:-0.92} # Lower it if the workers get the GPU too.
      - '--limit-mm-per-prompt={"image":4,"video":0}'
      - '--structured-outputs-config={"backend":"xgrammar","disable_any_whitespace":true}'
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  vllm-cpu:
    <<: *vllm
    profiles: [cpu]
    image: vllm/vllm-openai-cpu:v0.32.0
    entrypoint: [sh, -c, 'pip install num2words==0.5.14 && exec vllm serve "$$@"', --] # SmolVLM2 needs it.
    command:
      - HuggingFaceTB/SmolVLM2-500M-Video-Instruct
      - --max-model-len=4096
      - --enforce-eager
      - '--limit-mm-per-prompt={"image":4,"video":0}'
      - '--mm-processor-kwargs={"do_image_splitting":false}'

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_MESSAGE_MAX_BYTES: "33554432"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  postgres:
    image: postgres:17.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: patmd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, patmd]
      interval: 5s
      start_period: 30s

  milvus:
    image: milvusdb/milvus:v2.6.4
    restart: unless-stopped
    command: [milvus, run, standalone]
    environment:
      DEPLOY_MODE: STANDALONE
      ETCD_USE_EMBED: "true"
      ETCD_DATA_DIR: /var/lib/milvus/etcd
      ETCD_CONFIG_PATH: /milvus/configs/embedEtcd.yaml
      COMMON_STORAGETYPE: local
    configs:
      - source: etcd
        target: /milvus/configs/embedEtcd.yaml
    volumes:
      - milvus:/var/lib/milvus
    healthcheck:
      test: [CMD, curl, --fail, "http://127.0.0.1:9091/healthz"]
      interval: 15s
      start_period: 90s

configs:
  etcd: # Without compaction it keeps every revision, until it is full and Milvus stops.
    content: |
      quota-backend-bytes: 4294967296
      auto-compaction-mode: revision
      auto-compaction-retention: "1000"

volumes:
  encoders:
  judge:
  kafka:
  milvus:
  postgres:
