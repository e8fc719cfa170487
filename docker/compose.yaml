# A scheduler, and one worker for each GPU of this machine. DATA names the folder to share as /data.
# Whoever reaches a Dask scheduler can run code on its workers, so no port is published.
x-gpureg: &gpureg
  image: gpureg:cuda
  build: {context: .., dockerfile: docker/Dockerfile.cuda}
  user: "${DATA_UID:-1000}"
  volumes: ["${DATA:?set DATA to the folder of your images}:/data"]

services:
  scheduler:
    <<: *gpureg
    entrypoint: [dask, scheduler, --no-dashboard]
    command: []
  workers:
    <<: *gpureg
    entrypoint: [dask, cuda, worker, "tcp://scheduler:8786"]
    command: []
    depends_on: [scheduler]
    deploy: &gpus
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
  client:
    <<: *gpureg
    profiles: [client]
    depends_on: [workers]
    deploy: *gpus
