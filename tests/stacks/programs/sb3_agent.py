from stable_baselines3 import PPO

agent = PPO("MlpPolicy", "CartPole-v1", n_steps=128, n_epochs=4, learning_rate=3e-4, seed=0)
agent.learn(1024)
print(f"weights {sum(p.double().sum().item() for p in agent.policy.parameters())!r}")
