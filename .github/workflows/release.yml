# A tag such as v1.2.3 becomes a release, with the sdist and wheels for x86-64 and aarch64.
# Started by hand, this builds and tries them, and publishes nothing.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - name: Check that the tag is the package's version
        if: github.event_name == 'push'
        run: test -e "dist/instrbench-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v7
        with:
          name: dist-source
          path: dist

  wheels:
    needs: sdist
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist-source
      # Its settings are in pyproject.toml.
      - run: pipx run 'cibuildwheel~=4.4' --output-dir dist instrbench-*.tar.gz
      - name: Count with a wheel, outside the container that built it
        run: |
          sudo apt-get update && sudo apt-get install -y valgrind
          python3 -m venv trial
          trial/bin/pip install "dist/instrbench-"*-cp312-cp312-*.whl
          trial/bin/instrbench doctor
      - uses: actions/upload-artifact@v7
        with:
          name: dist-${{ matrix.runner }}
          path: dist

  publish:
    needs: wheels
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
