name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  wheels:
    name: ROS from PyPI, Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run

  system:
    name: colcon on ROS ${{ matrix.distro }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        distro: [jazzy, kilted]
    container:
      image: ros:${{ matrix.distro }}-ros-base
      options: --shm-size=1g
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          path: src/capsule_pose_ros
      - name: Install
        run: |
          apt-get update
          apt-get install -y python3-venv iproute2
          rosdep update
          rosdep install -y --from-paths src --ignore-src
          source /opt/ros/${{ matrix.distro }}/setup.bash
          make -C src/capsule_pose_ros setup
      - name: Build and test
        run: |
          source /opt/ros/${{ matrix.distro }}/setup.bash
          source src/capsule_pose_ros/.venv/bin/activate
          python -m colcon build
          python -m colcon test --event-handlers console_direct+ --return-code-on-test-failure --pytest-args --require-ros
