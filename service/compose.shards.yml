# Two daemons that share loops by name. Each plant works out its own daemon. See docs/deployment.md.
#   docker compose -f service/compose.shards.yml up --build --exit-code-from loop-test
name: kernloop-shards

x-client: &client
  image: kernloop:local
  pull_policy: never # built below
  init: true
  depends_on:
    daemon-1: { condition: service_healthy }
  environment:
    KERNLOOP_URL: http://daemon-{shard}:8000
    KERNLOOP_STEP: tcp://daemon-{shard}:5555
    KERNLOOP_TOKEN_FILE: /keys/token
    KERNLOOP_PLANT_KEYS: /keys/plant
  volumes: [keys:/keys:ro]
  healthcheck: { disable: true }

services:
  daemon-0:
    image: kernloop:local
    pull_policy: never
    build:
      context: ..
      dockerfile: service/Dockerfile
      args:
        BASE_IMAGE: ${KERNLOOP_BASE_IMAGE:-python:3.11-slim}
    volumes: [data-0:/data, keys:/keys]

  daemon-1:
    image: kernloop:local
    pull_policy: never
    depends_on: # for the keys that it makes
      daemon-0: { condition: service_healthy }
    volumes: [data-1:/data, keys:/keys]

  siso:
    <<: *client
    command: kernloop-plant siso-a --loop siso --shards 2 --speed 100 --forever

  mimo:
    <<: *client
    command: kernloop-plant mimo --loop mimo --shards 2 --speed 100 --forever

  loop-test:
    <<: *client
    command: python -m kernloop_plants.loop_test siso mimo --shards 2

volumes:
  data-0:
  data-1:
  keys:
