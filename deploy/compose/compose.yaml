# Three nodes with every role, of which any one may be down.
#
#   docker compose up --build --wait
#
# On this machine they are at 127.0.0.1, from ports 6650, 9092 and 8080 up. Other containers on the
# network use geminga-1:6650, geminga-1:9092 and so on. There is no authentication.
name: geminga

x-node: &node
  build: ../..
  restart: unless-stopped
  # A stop hands topics over and saves them, and gives up by itself after 25 s.
  stop_grace_period: 35s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# A client is sent to the address of the listener that it came by. The "host" listeners
# are for those that come through the published ports, and cannot resolve the nodes' names.
x-settings: &settings
  GEMINGA_internalListenerName: containers
  GEMINGA_bindAddresses: host:pulsar://0.0.0.0:16650
  GEMINGA_kafkaPort: "9092"
  GEMINGA_kafkaListeners: HOST://0.0.0.0:19092

services:
  geminga-1:
    <<: *node
    command: >-
      server --roles meta,bookie,broker --name geminga-1 --advertise geminga-1
      --meta-peers geminga-1=geminga-1:2380,geminga-2=geminga-2:2380,geminga-3=geminga-3:2380
    environment:
      <<: *settings
      GEMINGA_advertisedListeners: host:pulsar://127.0.0.1:6650
      GEMINGA_kafkaAdvertisedListeners: HOST://127.0.0.1:9092
    ports: ["127.0.0.1:6650:16650", "127.0.0.1:9092:19092", "127.0.0.1:8080:8080"]
    volumes: ["data-1:/var/lib/geminga"]

  geminga-2:
    <<: *node
    command: >-
      server --roles meta,bookie,broker --name geminga-2 --advertise geminga-2
      --meta-peers geminga-1=geminga-1:2380,geminga-2=geminga-2:2380,geminga-3=geminga-3:2380
    environment:
      <<: *settings
      GEMINGA_advertisedListeners: host:pulsar://127.0.0.1:6651
      GEMINGA_kafkaAdvertisedListeners: HOST://127.0.0.1:9093
    ports: ["127.0.0.1:6651:16650", "127.0.0.1:9093:19092", "127.0.0.1:8081:8080"]
    volumes: ["data-2:/var/lib/geminga"]

  geminga-3:
    <<: *node
    command: >-
      server --roles meta,bookie,broker --name geminga-3 --advertise geminga-3
      --meta-peers geminga-1=geminga-1:2380,geminga-2=geminga-2:2380,geminga-3=geminga-3:2380
    environment:
      <<: *settings
      GEMINGA_advertisedListeners: host:pulsar://127.0.0.1:6652
      GEMINGA_kafkaAdvertisedListeners: HOST://127.0.0.1:9094
    ports: ["127.0.0.1:6652:16650", "127.0.0.1:9094:19092", "127.0.0.1:8082:8080"]
    volumes: ["data-3:/var/lib/geminga"]

volumes:
  data-1:
  data-2:
  data-3:
