# An agent with PostgreSQL, a planner server, the autopilot and the dashboard. In this folder:
#   POSTGRES_PASSWORD=... BDI_SERVE_TOKEN=... BDI_UI_TOKEN=... docker compose up
# The password goes into a URL, so keep to letters and digits.

x-bdi: &bdi
  build: {context: ../.., dockerfile: examples/compose/Dockerfile}
  restart: unless-stopped
  depends_on:
    postgres: {condition: service_healthy}
  volumes: [data:/data]
  environment:
    BDI_HOME: /data/bdi
    HF_HOME: /data/models
    BDI_STORE: postgresql://bdi:${POSTGRES_PASSWORD:?}@postgres:5432/bdi
    BDI_SERVE_TOKEN: ${BDI_SERVE_TOKEN:?}
    BDI_UI_TOKEN: ${BDI_UI_TOKEN:?}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: bdi
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username bdi
      interval: 2s
      retries: 30

  agent:
    <<: *bdi
    build: {context: ../.., dockerfile: examples/compose/Dockerfile, args: {EXTRAS: postgres}}
    command: python agent.py http://planner:8077

  planner:
    <<: *bdi
    command: bdi serve --host 0.0.0.0 --port 8077

  autopilot:
    <<: *bdi
    command: bdi autopilot --base ${BASE:-HuggingFaceTB/SmolLM2-135M-Instruct} --minutes ${MINUTES:-10}

  dashboard:
    <<: *bdi
    command: bdi ui --host 0.0.0.0 --port 8765
    ports: ["127.0.0.1:8765:8765"]

volumes:
  data:
  postgres:
