# A tag such as v0.1.0 drafts a release with a wheel, an archive and a VS Code extension for each platform.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, platform: linux-x64 }
          - { runner: ubuntu-24.04-arm, platform: linux-arm64 }
          - { runner: macos-15-intel, platform: darwin-x64 }
          - { runner: macos-15, platform: darwin-arm64 }
          - { runner: windows-2025, platform: win32-x64, suffix: .exe }
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
      PROGRAM: tvmscript${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: stable
          manylinux: "2_28"
          args: --release --out wheels
      # Every artifact holds the wheel's program, which on Linux is built against an old glibc.
      - name: Try the wheel
        run: |
          pip install --target installed wheels/*.whl
          cp "$(find installed -type f -name "$PROGRAM")" .
          "./$PROGRAM" check examples
      - name: Package
        run: |
          mkdir artifacts
          cp wheels/*.whl artifacts
          tar -czf "artifacts/tvmscript-$PLATFORM.tar.gz" "$PROGRAM" LICENSE
          cd editors/vscode
          npm ci --ignore-scripts
          npm run package -- "../../$PROGRAM"
          cp dist/tvmscript.vsix "../../artifacts/tvmscript-$PLATFORM.vsix"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: artifacts

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: artifacts
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" artifacts/* --draft --generate-notes --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
