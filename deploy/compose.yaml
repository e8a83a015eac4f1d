# The example shop, for one machine. README.md says how to start it.
name: jetbox

x-addresses:
  - &orders postgres://jetbox:${POSTGRES_PASSWORD:?choose one of letters and digits}@postgres/orders
  - &points postgres://jetbox:${POSTGRES_PASSWORD:?choose one of letters and digits}@postgres/points
  - &nats nats://nats:4222

x-program: &program
  build: { context: .., target: examples }
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  depends_on:
    migrate: { condition: service_completed_successfully }
    nats: { condition: service_started }

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: jetbox
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one of letters and digits}
      POSTGRES_DB: orders
    configs:
      - { source: points-database, target: /docker-entrypoint-initdb.d/points.sql }
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP: the temporary server of the first start answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, jetbox, --dbname, orders]
      interval: 2s
      retries: 30

  nats:
    image: nats:2
    restart: unless-stopped
    command: [--jetstream, --store_dir, /data]
    volumes: ["nats:/data"]

  migrate:
    <<: *program
    restart: "no"
    command: [sh, -c, jetbox migrate && jetbox migrate --inbox]
    environment: { DATABASE_URL: *orders, JETBOX_INBOX_URL: *points }
    depends_on:
      postgres: { condition: service_healthy }

  order-api:
    <<: *program
    command: [order-api, --http-addr, "0.0.0.0:8080"]
    environment: { DATABASE_URL: *orders }
    ports: ["127.0.0.1:8080:8080"]

  relay:
    <<: *program
    command: [jetbox-relay, --http-addr, "0.0.0.0:9464"]
    environment: { DATABASE_URL: *orders, NATS_URL: *nats }

  point-consumer:
    <<: *program
    command: [point-consumer, --http-addr, "0.0.0.0:8081"]
    environment: { DATABASE_URL: *points, NATS_URL: *nats }
    ports: ["127.0.0.1:8081:8081"]
    # Running handlers get 25 s to finish.
    stop_grace_period: 30s

  dashboard:
    <<: *program
    command: [jetbox, dashboard, --http-addr, "0.0.0.0:7878"]
    environment:
      DATABASE_URL: *orders
      JETBOX_INBOX_URL: *points
      NATS_URL: *nats
      JETBOX_DASHBOARD_TOKEN: ${JETBOX_DASHBOARD_TOKEN:?choose one of at least 16 characters}
    ports: ["127.0.0.1:7878:7878"]

configs:
  points-database:
    content: create database points;

volumes:
  postgres:
  nats:
