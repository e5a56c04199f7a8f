# Put POSTGRES_PASSWORD and any settings in deploy/.env, then:
# docker compose -f deploy/compose.yaml up --build -d
name: finalsay

services:
  finalsay:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: finalsay:0.3.0
    command: [serve, --host, 0.0.0.0, --workers, "2"]
    env_file: .env
    environment:
      FINALSAY_DATABASE_URL: postgresql://finalsay@database/finalsay
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose one, for example with openssl rand -hex 24}
      # A proxy on the host connects from the network's gateway, not from loopback.
      FINALSAY_TRUSTED_PROXIES: ${FINALSAY_TRUSTED_PROXIES:-172.30.83.1}
    ports:
      # Loopback only: put a proxy that ends TLS in front.
      - 127.0.0.1:8000:8000
    depends_on:
      database:
        condition: service_healthy
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    stop_grace_period: 45s
    restart: unless-stopped

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: finalsay
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, finalsay]
      interval: 5s
      retries: 12
    restart: unless-stopped

networks:
  default:
    ipam:
      config:
        - {subnet: 172.30.83.0/24, gateway: 172.30.83.1}

volumes:
  database:
