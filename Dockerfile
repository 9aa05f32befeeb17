FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# Without a VERSION, the go command takes one from the clone.
ARG TARGETARCH VERSION
RUN --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath \
    -ldflags="-s -w -X geminga/internal/app/cli.release=$VERSION" -o /image/usr/bin/geminga ./cmd/geminga
RUN install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt && \
    install -d -m 1777 /image/tmp && \
    install -d /image/var/lib /empty

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /empty /var/lib/geminga
USER 65532:65532
ENV GEMINGA_BIND_ADDRESS=0.0.0.0
# The default data directory is ./data, so every command keeps its data in the volume.
WORKDIR /var/lib/geminga
VOLUME /var/lib/geminga
EXPOSE 6650 8080 9092
HEALTHCHECK --interval=5s --timeout=5s --start-period=2m CMD ["geminga", "ready"]
ENTRYPOINT ["geminga"]
CMD ["standalone"]
