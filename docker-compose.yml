# Needs POSTGRES_PASSWORD, REDIS_PASSWORD and NIGHTMILL_TOKEN in .env: see docs/deployment.md.
name: nightmill

x-nightmill: &nightmill
  build: .
  init: true
  restart: unless-stopped
  environment:
    NIGHTMILL_DATABASE_URL: postgresql://nightmill:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/nightmill
    NIGHTMILL_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    NIGHTMILL_ARTIFACT_URL: /artifacts
    NIGHTMILL_CONFIG: /config/nightmill.toml
    NIGHTMILL_TOKEN: ${NIGHTMILL_TOKEN:?set it in .env}
    NIGHTMILL_CONCURRENCY: ${NIGHTMILL_CONCURRENCY:-}
    NIGHTMILL_MEMORY: ${NIGHTMILL_MEMORY:-}
    NIGHTMILL_LEASE_SECONDS: ${NIGHTMILL_LEASE_SECONDS:-}
    NIGHTMILL_RETENTION_DAYS: ${NIGHTMILL_RETENTION_DAYS:-}
    NIGHTMILL_UPLOAD_LIMIT_MB: ${NIGHTMILL_UPLOAD_LIMIT_MB:-}
    NIGHTMILL_WEB_URL: ${NIGHTMILL_WEB_URL:-}
    NIGHTMILL_JOBS: ${NIGHTMILL_JOBS:-}
    NIGHTMILL_FLOWER_URL: ${NIGHTMILL_FLOWER_URL:-}
    PYTHONPATH: /config
    TZ: ${TZ:-UTC}
  volumes:
    - artifacts:/artifacts
    - ./config:/config:ro
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-checks: &checks
  interval: 30s
  timeout: 15s
  start_period: 30s

services:
  postgres:
    image: postgres:17
    user: postgres
    # Each worker process takes two: three workers of 64 cores, and the other services.
    command: [postgres, -c, max_connections=500]
    restart: unless-stopped
    environment:
      POSTGRES_USER: nightmill
      POSTGRES_DB: nightmill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, nightmill]
      interval: 5s
      retries: 20

  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    # It keeps nothing: the database holds the truth.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep PONG]
      interval: 5s
      retries: 20

  migrate:
    <<: *nightmill
    command: [nightmill, migrate]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *nightmill
    command: [nightmill, worker]
    healthcheck: &worker-check
      <<: *checks
      test: [CMD, nightmill, doctor, --service, worker]

  gpu-worker:
    <<: *nightmill
    profiles: [gpu]
    build:
      context: .
      args: { TORCH_INDEX: "" }
    command: [nightmill, worker, --queue, gpu, --concurrency, "1"]
    healthcheck: *worker-check
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  beat:
    <<: *nightmill
    command: [nightmill, beat]
    healthcheck:
      <<: *checks
      test: [CMD, nightmill, doctor, --service, beat]

  flower:
    <<: *nightmill
    command: [nightmill, flower, --host, 0.0.0.0, --port, "5555"]
    ports: ["${NIGHTMILL_LISTEN:-127.0.0.1}:5555:5555"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

  web:
    <<: *nightmill
    command: [nightmill, web, --host, 0.0.0.0, --port, "8000"]
    ports: ["${NIGHTMILL_LISTEN:-127.0.0.1}:8000:8000"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

volumes:
  artifacts:
  database:
