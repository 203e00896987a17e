# The daemon, three simulated plants, and a test of whether they track. See docs/deployment.md.
#   docker compose up --build --exit-code-from loop-test
name: kernloop

x-container: &container
  image: kernloop:local
  pull_policy: never # built below
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging: { driver: local } # rotates

x-client: &client
  <<: *container
  depends_on:
    daemon: { condition: service_healthy }
  environment:
    KERNLOOP_URL: http://daemon:8000
    KERNLOOP_STEP: tcp://daemon:5555
    KERNLOOP_TOKEN_FILE: /keys/token
    KERNLOOP_PLANT_KEYS: /keys/plant
  volumes: [keys:/keys:ro]
  healthcheck: { disable: true }

services:
  daemon: # makes its token and its CURVE keys on its first start
    <<: *container
    build:
      context: .
      dockerfile: service/Dockerfile
      args:
        BASE_IMAGE: ${KERNLOOP_BASE_IMAGE:-python:3.11-slim}
    restart: unless-stopped
    ports:
      - 127.0.0.1:${KERNLOOP_HTTP_PORT:-8000}:8000
      - 127.0.0.1:${KERNLOOP_STEP_PORT:-5555}:5555
    volumes: [data:/data, keys:/keys]

  siso:
    <<: *client
    command: kernloop-plant siso-a --loop siso --law kpca-nn --speed 50 --forever
    restart: on-failure

  mimo:
    <<: *client
    command: kernloop-plant mimo --loop mimo --law kpca-nn --speed 50 --forever
    restart: on-failure

  ph-tank: # under the default law, which runs its own plant test first
    <<: *client
    command: kernloop-plant ph-tank --speed 500 --forever
    restart: on-failure

  loop-test:
    <<: *client
    command: python -m kernloop_plants.loop_test siso mimo ph-tank

volumes:
  data:
  keys:
