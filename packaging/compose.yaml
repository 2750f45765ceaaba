# Two servers that keep their metastore and audit in one PostgreSQL. docs/install.md says how to start them.
name: lakewarden

x-password: &password ${POSTGRES_PASSWORD:?choose one and put it in packaging/.env}

x-environment: &environment
  # Neither this connection nor the published ports leave the host. Set up TLS before either does.
  LAKEWARDEN_METASTORE: postgres://lakewarden@postgres/lakewarden?sslmode=disable
  LAKEWARDEN_ALLOW_PLAINTEXT: "true"
  PGPASSWORD: *password

x-server: &server
  build:
    context: ..
    dockerfile: packaging/Dockerfile
  depends_on:
    postgres:
      condition: service_healthy
  networks: [default, database]
  # Both need the shared home at the same path: it holds the key for secrets, and managed tables.
  volumes: ["home:/var/lib/lakewarden"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 65536
  restart: unless-stopped
  # Longer than the setting stop_seconds.
  stop_grace_period: 45s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: lakewarden
      POSTGRES_DB: lakewarden
      POSTGRES_PASSWORD: *password
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that the image runs during its set-up answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=lakewarden]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  server-1:
    <<: *server
    environment:
      <<: *environment
      LAKEWARDEN_PUBLIC_URL: http://127.0.0.1:8080
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:50051:50051", "127.0.0.1:5433:5433"]

  server-2:
    <<: *server
    environment:
      <<: *environment
      LAKEWARDEN_PUBLIC_URL: http://127.0.0.1:8081
    ports: ["127.0.0.1:8081:8080", "127.0.0.1:50052:50051", "127.0.0.1:5434:5433"]

networks:
  database:
    internal: true

volumes:
  home:
  postgres:
