# docker compose -f docker/compose.yaml -f docker/compose.gpu.yaml up
services:
  counterpoint:
    image: counterpoint:cuda
    build:
      args: {DEVICE: cuda}
    environment:
      COUNTERPOINT_DEVICE: cuda # fail, rather than serve from the CPU, if the GPU is not visible
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
