from types import SimpleNamespace
P=SimpleNamespace(step=0.75,first=24,fog=-2.0,clear=-3.0,batch=4096,lrc=0.15,lrs=0.05,lrd=0.4,end=0.05,tvc=1e-4,tvs=1e-4,tvd=1e-4,spread=1e-3,
 factor=1.6,per=4.0,least=150000,keep=0.01,fine=0.8,last=0.5,noise=1.0,most=3e6,hold=0.3,verbose=0)
