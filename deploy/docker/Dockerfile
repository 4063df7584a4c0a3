# From the repository's root:
#   docker build -f deploy/docker/Dockerfile --target cuda -t lockstep:cuda .
#   docker build -f deploy/docker/Dockerfile --target cpu -t lockstep:cpu .

FROM debian:12-slim AS source
WORKDIR /opt/lockstep
COPY scripts scripts
RUN scripts/setup
COPY . .

FROM source AS build-cuda
# Such as 90-real, to compile for one kind of card.
ARG CUDAARCHS
RUN scripts/build \
 && deploy/docker/list-needs packages build/bin/* build/python/lockstep/*.so >/packages

FROM source AS build-cpu
RUN .venv/bin/cmake --preset default -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_TESTS=OFF \
 && scripts/build --programs \
 && deploy/docker/list-needs packages build/bin/* >/packages \
 && deploy/docker/list-needs libraries build/bin/* >/libraries \
 && mkdir /image \
 && xargs cp --parents -t /image </libraries

FROM debian:12-slim AS runtime
# The host keys that openssh-server makes would be the same in every container.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      dataset-fashion-mnist openmpi-bin openssh-client openssh-server tini \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
 && useradd --uid 1000 --create-home lockstep \
 && install -d -o lockstep -g lockstep /runs
COPY deploy/docker/pod-workers /usr/local/bin/
COPY deploy/docker/ssh_config /etc/ssh/ssh_config.d/mpijob.conf
COPY deploy/docker/sshd_config /etc/ssh/sshd_config
# COPY keeps the checkout's modes, and ssh refuses a configuration that a group may write.
RUN chmod 644 /etc/ssh/ssh_config.d/mpijob.conf /etc/ssh/sshd_config && chmod 755 /usr/local/bin/pod-workers
# Some clusters mount the GPU driver at /usr/local/nvidia.
ENV PATH=/opt/lockstep/build/bin:/opt/lockstep/.venv/bin:$PATH LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /runs
# As process 1, a worker that is still waiting for the others would ignore SIGTERM.
ENTRYPOINT ["tini", "--"]
CMD ["worker"]

# The programs, and only those of LibTorch's libraries that they load.
FROM runtime AS cpu
COPY --from=build-cpu /packages /opt/lockstep/packages
RUN apt-get update \
 && xargs apt-get install -y --no-install-recommends </opt/lockstep/packages \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build-cpu /image /
COPY --from=build-cpu /opt/lockstep/build/bin /opt/lockstep/build/bin
USER 1000:1000

# The programs and the Python package. CUDA, cuDNN and NCCL are torch's wheels; the driver is the host's.
FROM runtime AS cuda
COPY --from=build-cuda /packages /opt/lockstep/packages
# torch.compile needs a compiler, Python's headers and openssl at run time.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive xargs apt-get install -y --no-install-recommends g++ openssl python3-dev \
      </opt/lockstep/packages \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build-cuda /opt/lockstep/.venv /opt/lockstep/.venv
COPY --from=build-cuda /opt/lockstep/python/lockstep /opt/lockstep/python/lockstep
COPY --from=build-cuda /opt/lockstep/build/python/lockstep /opt/lockstep/build/python/lockstep
COPY --from=build-cuda /opt/lockstep/build/bin /opt/lockstep/build/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
