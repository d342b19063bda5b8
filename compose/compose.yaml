# export ROWGATE_TOKEN=$(openssl rand -hex 24)
# docker compose up --build --detach --scale web=3 --scale worker=2

name: rowgate

x-rowgate: &rowgate
  build:
    context: ..
    dockerfile: compose/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 40s # longer than a write may wait for the writer
  environment: &environment
    REDIS_URL: redis://redis:6379
  volumes:
    - data:/data
  depends_on:
    redis:
      condition: service_healthy

x-often: &often
  interval: 10s
  timeout: 5s
  start_period: 30s

services:
  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction, --save, ""]
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      <<: *often
      interval: 2s
      test: [CMD, redis-cli, -e, ping]

  writer:
    <<: *rowgate
    command: [rowgate, writer]
    environment:
      <<: *environment
      ROWGATE_TOKEN: ${ROWGATE_TOKEN:?set ROWGATE_TOKEN to a long random string}
    volumes:
      - data:/data
      - ./config:/etc/rowgate:ro # the directory, so that an edited file is seen by `rowgate reload`
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - import os, redis; exit(not redis.from_url(os.environ["REDIS_URL"]).exists("rowgate:writer"))

  worker:
    <<: *rowgate
    command: [rowgate, worker]

  web:
    <<: *rowgate
    command: [rowgate, web, --web, "1"]
    deploy:
      replicas: 2
    healthcheck:
      <<: *often
      test:
        - CMD
        - python
        - -c
        - import os, urllib.request; urllib.request.urlopen(f"http://127.0.0.1:{os.getenv('PORT', 7070)}/healthz")

  proxy:
    image: nginx:1.28-alpine
    restart: unless-stopped
    ports:
      - ${ROWGATE_LISTEN:-127.0.0.1:7070}:7070
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      - web
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:7070/readyz"]

volumes:
  data:
  redis:
