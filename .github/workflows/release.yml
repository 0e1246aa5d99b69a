# A tag such as v0.1.0 publishes binaries, an image and the chart. See docs/kubernetes.md.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag, the crate and the chart agree
        id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          expect() { grep -qxF "$1" "$2" || { echo "::error file=$2::the tag needs the line $1"; exit 1; }; }
          expect "version = \"$version\"" Cargo.toml
          expect "version: $version" charts/flink-rest-gateway/Chart.yaml
          expect "appVersion: \"$version\"" charts/flink-rest-gateway/Chart.yaml
          echo "version=$version" >> "$GITHUB_OUTPUT"
          echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_OUTPUT"

  build:
    needs: names
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - name: Build the image, and take the binary from it
        run: |
          image=flink-rest-gateway:$ARCH
          docker build --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
          docker run --name built --read-only --cap-drop ALL "$image" --version
          docker cp built:/usr/local/bin/flink-rest-gateway .
          docker cp built:/usr/share/doc/flink-rest-gateway/THIRD-PARTY.gz .
          mkdir out
          tar -czf "out/flink-rest-gateway-$VERSION-linux-$ARCH.tar.gz" flink-rest-gateway LICENSE THIRD-PARTY.gz
          docker save --output "out/$ARCH.image" "$image"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: out

  # Nothing is published until both architectures have built.
  publish:
    needs: [names, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ needs.names.outputs.registry }}/flink-rest-gateway
      CHARTS: oci://${{ needs.names.outputs.registry }}/charts
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: out
          merge-multiple: true
      - name: Publish the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for arch in amd64 arm64; do
            docker load --input "out/$arch.image"
            docker tag "flink-rest-gateway:$arch" "$IMAGE:$VERSION-$arch"
            docker push "$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{amd64,arm64}
      - name: Publish the chart, with that image as its default
        run: |
          sed -i "s|^  repository: .*|  repository: $IMAGE|" charts/flink-rest-gateway/values.yaml
          helm package charts/flink-rest-gateway --destination out
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm push "out/flink-rest-gateway-$VERSION.tgz" "$CHARTS"
      - name: Publish the binaries
        working-directory: out
        run: |
          sha256sum -- *.tar.gz *.tgz > SHA256SUMS
          options=(--verify-tag --generate-notes)
          [[ $VERSION != *-* ]] || options+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${options[@]}" -- *.tar.gz *.tgz SHA256SUMS
