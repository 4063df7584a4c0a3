# From the repository's root:
#   docker build -f deploy/docker/Dockerfile --target cuda -t lockstep:cuda .
#   docker build -f deploy/docker/Dockerfile --target cpu -t lockstep:cpu .

FROM debian:12-slim AS source
WORKDIR /opt/lockstep
COPY scripts scripts
RUN scripts/setup
COPY . .

FROM source AS build-cuda
# Such as 90-real, to compile for one kind of GPU.
ARG CUDAARCHS
RUN scripts/build

FROM source AS build-cpu
RUN .venv/bin/cmake --preset default -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_TESTS=OFF \
 && scripts/build --programs \
 && deploy/docker/list-libraries build/bin/* build/lib/liblockstep_parquet.so >/libraries \
 && realpath build/lib/liblockstep_parquet.so >>/libraries \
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

# The programs, and only those libraries that they load.
FROM runtime AS cpu
COPY --from=build-cpu /image /
COPY --from=build-cpu /opt/lockstep/build/bin /opt/lockstep/build/bin
USER 1000:1000

# The programs and the Python package. CUDA, cuDNN and NCCL are torch's wheels; the driver is the host's.
FROM runtime AS cuda
# .venv's Python and the programs' libraries are the toolchain's. So is the compiler that torch.compile needs.
COPY --from=build-cuda /opt/lockstep/.tools/toolchain /opt/lockstep/.tools/toolchain
COPY --from=build-cuda /opt/lockstep/.venv /opt/lockstep/.venv
COPY --from=build-cuda /opt/lockstep/python /opt/lockstep/python
COPY --from=build-cuda /opt/lockstep/build/python/_lockstep_native /opt/lockstep/build/python/_lockstep_native
COPY --from=build-cuda /opt/lockstep/build/python/lockstep /opt/lockstep/build/python/lockstep
COPY --from=build-cuda /opt/lockstep/build/lib /opt/lockstep/build/lib
COPY --from=build-cuda /opt/lockstep/build/bin /opt/lockstep/build/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility PATH=$PATH:/opt/lockstep/.tools/toolchain/bin
USER 1000:1000
